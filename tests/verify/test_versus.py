"""`repro verify --versus`, and `repro diff` of runs with `--probe modules`."""

import fcntl
import json
import re
import shlex

import pytest

from repro.analysis.distances import Tolerances
from repro.analysis.judge import judge
from repro.analysis.wording import document_of
from repro.record.store import Store
from tests.support.project import succeeded
from tests.support.resumable import HUGGING_FACE, HUGGING_FACE_FLAGS, OWN_LOOP, PLAIN
from tests.support.runs import verdict
from tests.support.tools import need_package, upstream
from tests.support.trainers import PYTHON, ranks

pytestmark = pytest.mark.cpu
SPLIT = "--batch=2 --accumulate=4"


def compared(a, b, rtol=None):
    return document_of(judge(a, b, rtol))


@pytest.fixture
def recorded(project, workers_folder, next_port):
    """A run with these flags, which is made once for all tests. `2` before them is for two ranks."""
    need_package("torch"), project.write("train.py", OWN_LOOP)

    def run(flags=""):
        home = workers_folder / f"modules{re.sub(r'[^a-z0-9]', '-', flags)}"
        launcher = [*ranks(2, next_port()), "--batch=4"] if flags.startswith("2") else PYTHON
        words = ["run", "--probe=modules", "--steps=4", *launcher, "--clip=0.01", *shlex.split(flags.removeprefix("2"))]
        with home.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not home.exists():
                succeeded(project.repro(*words, env={"REPRO_HOME": home}))
        return Store(home, {"REPRO_HOME": "."}).find("last")

    return run


@pytest.mark.parametrize(
    ("flags", "number_format"),
    [
        (SPLIT, "float32"),
        ("2 --stack=fsdp2", "float32"),
        ("2 --stack=fsdp1", "float32"),
        ("--stack=bf16,scaler", "bfloat16"),
    ],
)
def test_sums_in_another_order_are_alike(recorded, flags, number_format):
    found = compared(recorded(), recorded(flags))
    assert (found["verdict"], found["steps"]) == ("close", 4) and f"for {number_format}" in found["message"]
    assert found["errors"]["gradients"]["error"] > 0
    assert [module["name"] for module in found["modules"]] == ["embed", "norm", "act", "drop", "head", ""]
    assert all(module["gradient_error"] < 4 * module["tolerance"] for module in found["modules"])


@pytest.mark.parametrize(
    ("flags", "what", "name", "told"),
    [
        (f"{SPLIT} --fault='mean of means'", "loss", None, "the gradients differ by"),
        # Clipping makes the gradients of the step equal.
        (f"{SPLIT} --fault=undivided", "loss", None, "the gradients differ by 0.75"),
        ("2 --fault=unaveraged", "gradient", "embed.weight", "do not average their gradients"),
        ("--decay=0.1", "parameter", "embed.weight", "the update of embed.weight"),
        ("--eps=0.01", "activation", "norm", "the output of norm"),
    ],
)
def test_a_wrong_step_differs(recorded, flags, what, name, told):
    found = compared(recorded(), recorded(flags))
    assert (found["verdict"], found["step"], found["first_difference"]["what"]) == (
        "differs",
        1,
        what,
    ) and told in found["message"]
    assert found["first_difference"]["name"] == name


@pytest.mark.parametrize(
    ("flags", "told"),
    [("--dropout=0.5", "as dropout does"), ("--stack=order", "another order"), ("--seed=1", "different weights")],
)
def test_launches_that_cannot_be_compared_get_no_verdict(recorded, flags, told):
    found = compared(recorded(), recorded(flags))
    assert found["verdict"] == "incomparable" and told in found["message"]


def test_a_small_change_of_a_gradient_that_leaves_the_loss_as_it_is_may_be_a_kink():
    tight, wide = Tolerances.of("float32"), Tolerances.of("float32").past_a_kink()
    assert tight.gradient < 2e-3 < wide.gradient < 0.05 and wide.loss == tight.loss
    assert Tolerances.of("bfloat16").past_a_kink() == Tolerances.of("bfloat16")


def test_rtol_replaces_the_tolerance(recorded):
    assert compared(recorded(), recorded(SPLIT), 0)["verdict"] == "differs"
    assert compared(recorded(), recorded("--eps=0.01"), 0.5)["verdict"] == "close"


def test_two_exports_show_the_module_where_they_part(project, recorded):
    for name, flags in (("a.zip", ""), ("b.zip", "--eps=0.01"), ("c.zip", SPLIT)):
        succeeded(project.repro("export", "-o", name, recorded(flags).first.folder))
    told = project.repro("diff", "a.zip", "b.zip").stdout
    assert re.search(r"\n  embed +0\.0e\+00 +1\.7e-04 .*\n  norm +1\.\de-02 +1\.7e-04 .*<- first\n  act ", told)
    assert json.loads(project.repro("diff", "--format=json", "a.zip", "c.zip").stdout)["curves"]["verdict"] == "close"
    succeeded(project.repro("report", "a.zip", "b.zip"))
    bars = re.findall(r'<rect class="(\w+)".*?<title>(.*?)</title>', (project.path / "report.html").read_text())
    assert bars[:2] == [("within", "embed"), ("past", "norm")]


@pytest.mark.parametrize(("version", "status"), [("4.45.2", 1), ("4.46.3", 0)])
def test_transformers_real_bug_is_found(project, version, status):
    project.write("train.py", HUGGING_FACE)
    launch = [*PYTHON, *HUGGING_FACE_FLAGS.split()]
    split = shlex.join([*launch, "--per_device_train_batch_size", "2", "--gradient_accumulation_steps", "4"])
    found = verdict(project, "--versus", split, *launch, env={"PYTHONPATH": upstream(f"transformers-{version}")})
    assert (found["status"], found["step"], found["evidence"]) == (status, status or None, "probe")


def test_a_trainer_that_the_probe_cannot_see_gets_no_verdict(project):
    project.write("train.py", PLAIN)
    found = verdict(project, "--versus", shlex.join(PYTHON), *PYTHON, "--output_dir", "out")
    assert (found["status"], "saw no step of torch or Paddle" in found["message"]) == (2, True)
