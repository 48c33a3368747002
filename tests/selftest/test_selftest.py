"""`repro selftest`, on its quickest recipe. `repro/selftest/test_devices.py` makes the same checks of all four."""

import json
import zipfile

import pytest

from tests.support.project import ROOT, assert_refused, succeeded
from tests.support.tools import need_package

QUICKEST = ("selftest", "--device", "cpu", "--recipe", "pglbox")
# Loaded into the trainer, whose gradients it makes wrong.
FAULTY_DEVICE = """
import sys
if "repro.smoke.pglbox" in sys.orig_argv:
    import paddle
    backward = paddle.Tensor.backward
    paddle.Tensor.backward = lambda loss: backward(loss * 0)
"""


@pytest.mark.cpu
def test_one_verdict_and_one_file(project):
    need_package("paddle")
    done = succeeded(project.repro(*QUICKEST, "-o", "result.zip", env={"HF_TOKEN": "SECRET1"}))
    assert done.stdout.splitlines()[-1] == "PASSED on cpu: all 5 checks"
    assert [path.name for path in project.path.iterdir()] == ["result.zip"]
    with zipfile.ZipFile(project.path / "result.zip") as archive:
        archive.extractall(project.home / "result")
    result = project.home / "result"
    checks = json.loads((result / "result.json").read_text())["checks"]
    assert [one["check"] for one in checks] == ["golden", "trains", "determinism", "resume", "versus-cpu"]
    assert "Frameworks" in (result / "doctor.txt").read_text()
    assert json.loads((result / "pglbox/versus-cpu/verify.json").read_text())["modules"]
    assert "pglbox" in succeeded(project.repro("show", result / "pglbox/golden/run1.zip")).stdout
    with zipfile.ZipFile(result / "pglbox/golden/run1.zip") as run:
        assert not any(b"SECRET1" in run.read(name) for name in run.namelist())
    assert_refused(project.repro(*QUICKEST, "-o", "result.zip"), "result.zip exists", status=2)


@pytest.mark.cpu
def test_wrong_arithmetic_fails(project):
    need_package("paddle"), project.write("faulty/sitecustomize.py", FAULTY_DEVICE)
    done = project.repro(*QUICKEST, "--format=json", env={"PYTHONPATH": f"{project.path}/faulty:{ROOT}"})
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"], found["checks"][0]["outcome"]) == (1, "failed", "failed")
    assert "the curves differ first" in found["checks"][0]["message"]


@pytest.mark.npu
def test_an_absent_device_is_no_pass(project):
    done = project.repro("selftest", "--device=npu", "-o", "none.zip", env={"ASCEND_RT_VISIBLE_DEVICES": "-1"})
    assert_refused(done, "COULD NOT JUDGE: no check ran on npu", status=2)
    assert "doctor.txt" in zipfile.ZipFile(project.path / "none.zip").namelist()
    assert_refused(project.repro("selftest", "-o", "nowhere/result.zip"), "cannot write into nowhere", status=2)
