"""Silent faults of real trainings are found, and their look-alikes get no alarm."""

import json

import pytest

from repro.analysis.rules.finding import CODES
from tests.support import look_alikes
from tests.support.project import ROOT, succeeded
from tests.support.runs import report_of, shown
from tests.support.trainers import PYTHON, ranks

ON_TWO_RANKS = look_alikes.HEALTHY_ON_TWO_RANKS | look_alikes.FAULTY_ON_TWO_RANKS
SOURCES = look_alikes.HEALTHY | look_alikes.FAULTY | ON_TWO_RANKS


@pytest.fixture
def trainer(project, next_port):
    def command(name):
        project.write("train.py", look_alikes.START + SOURCES[name] + look_alikes.END)
        return ranks(2, next_port()) if name in ON_TWO_RANKS else PYTHON

    return command


@pytest.mark.cpu
@pytest.mark.parametrize("name", [*look_alikes.HEALTHY, *look_alikes.HEALTHY_ON_TWO_RANKS])
def test_a_correct_trainer_gets_no_alarm(project, trainer, name):
    report = report_of(project, "--only=trains", "--strict", *trainer(name))
    assert (report["findings"], report["verdict"], report["starts"]) == ([], "passed", 1)
    assert len(report["not_applied"]) < 10


@pytest.mark.cpu
@pytest.mark.parametrize("name", dict.fromkeys([*CODES, *look_alikes.FAULTY]))
def test_one_fault_gives_one_finding(project, trainer, name):
    report, code = report_of(project, "--only=trains", *trainer(name)), name.partition(":")[0]
    (finding,) = report["findings"]
    assert (finding["code"], report["status"]) == (code, int(finding["severity"] == "error"))
    assert finding["line"] is None or finding["line"].startswith("train.py:")
    assert [one["code"] for one in shown(project)["findings"]] == [code]


@pytest.mark.cpu
def test_a_warning_fails_under_strict_unless_its_code_is_ignored(project, trainer):
    words = ("--only=trains", "--strict", *trainer("wrong-mode"))
    done = project.repro("test", *words)
    assert done.returncode == 1 and "[wrong-mode]" in done.stdout and "fix: call `model.train()`" in done.stdout
    project.write("pyproject.toml", '[tool.repro]\nignore = ["wrong-mode"]')
    assert report_of(project, *words)["status"] == 0


@pytest.mark.cpu
def test_an_ordinary_run_tells_what_the_light_probe_shows(project, trainer):
    done = succeeded(project.repro("run", *trainer("schedule-ends-early")))
    assert "the learning rate is 0 from step 9" in done.stderr
    assert shown(project)["speed"]["step_seconds"] > 0
    succeeded(project.repro("report", "last"))
    assert "schedule-ends-early" in (project.path / "report.html").read_text()


@pytest.mark.cpu
def test_the_rules_hold_for_paddle(project):
    source = """
import paddle
model = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.Linear(4, 1))
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
for _ in range(6):
    model(paddle.randn([8, 4])).square().mean().backward(), optimizer.step()
"""
    project.write("train.py", source)
    (finding,) = report_of(project, "--only=trains", *PYTHON)["findings"]
    assert finding["code"] == "gradients-not-cleared" and "clear_grad" in json.dumps(finding)


def test_the_manual_has_each_code():
    manual = (ROOT / "docs/reference/findings.md").read_text()
    assert [code for code in CODES if f"## `{code}`" not in manual] == []
