"""`diff` and `report` lay a resumed run on the unbroken one."""

import json
import re

import pytest

from tests.support.project import succeeded
from tests.support.resumable import OWN_LOOP, PLAIN
from tests.support.runs import shown
from tests.support.tools import need_package
from tests.support.trainers import PYTHON

UNNUMBERED = "--format={{'loss': {loss}}}"


def curves(project, *runs):
    return json.loads(project.repro("diff", "--format=json", *runs).stdout)["curves"]


@pytest.mark.parametrize(
    ("flags", "checkpoint"), [([], "step4.json"), ([UNNUMBERED], "step4.json"), ([UNNUMBERED], "copy.json")]
)
def test_by_the_log(project, flags, checkpoint):
    project.write("train.py", PLAIN)
    succeeded(project.repro("run", *PYTHON, *flags))
    project.write("copy.json", (project.path / "step4.json").read_text())
    succeeded(project.repro("run", *PYTHON, *flags, "--resume", checkpoint))
    for runs in (("last~1", "last"), ("last", "last~1")):
        found = curves(project, *runs)
        assert (found["verdict"], found["steps"], "steps 5 to 12" in found["message"]) == ("identical", 8, True)


@pytest.mark.parametrize("flags", [[], [UNNUMBERED]])
def test_a_wrong_resume_differs_at_its_global_step(project, flags):
    project.write("train.py", PLAIN)
    succeeded(project.repro("run", *PYTHON, *flags))
    succeeded(project.repro("run", *PYTHON, *flags, "--resume", "step8.json", "--fault", "speed"))
    assert (curves(project, "last~1", "last")["verdict"], curves(project, "last~1", "last")["step"]) == ("differs", 9)


def test_a_run_and_its_continuation_share_no_step(project):
    project.write("train.py", PLAIN)
    succeeded(project.repro("run", *PYTHON))
    succeeded(project.repro("run", *PYTHON, "--resume", "step8.json"))
    project.write("train.py", PLAIN.replace("13", "5"))
    succeeded(project.repro("run", *PYTHON))
    assert "share no step" in curves(project, "last", "last~1")["message"]


def test_a_log_that_counts_in_each_epoch(project):
    project.write("train.py", PLAIN.replace("format(step=step", "format(step=(step - 1) % 4"))
    flags = [*PYTHON, "--format=epoch {epoch} step {step} loss {loss}"]
    succeeded(project.repro("run", *flags)), succeeded(project.repro("run", *flags, "--resume", "step4.json"))
    assert (curves(project, "last~1", "last")["verdict"], curves(project, "last~1", "last")["steps"]) == (
        "identical",
        8,
    )


@pytest.mark.cpu
@pytest.mark.parametrize("level", ["light", "full"])
def test_by_the_optimizers_own_count_where_the_log_has_no_numbers(project, level):
    need_package("torch")
    printing = "    step % 2 or print({'loss': loss.item()})\n    if step % 3 == 0 and"
    project.write("train.py", OWN_LOOP.replace("    if step % 3 == 0 and", printing))
    succeeded(project.repro("run", "--probe", level, *PYTHON))
    (project.path / "out/step6.pt").rename(project.path / "saved.pt")
    succeeded(project.repro("run", "--probe", level, *PYTHON, "--init", "saved.pt"))
    assert [point["step"] for point in shown(project)["metrics"]] == [8, 10, 12]
    found = curves(project, "last~1", "last")
    assert (found["verdict"], found["evidence"]) == ("identical", "probe" if level == "full" else "log")
    assert re.search(r"steps [78] to 12", found["message"])
