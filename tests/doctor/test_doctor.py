import json
import site
import venv

import pytest

from repro.recipes import RECIPES
from tests.support.machines import H100
from tests.support.project import succeeded
from tests.support.tools import need_package, upstream


def rows(done, section):
    return {row["name"]: row for row in json.loads(succeeded(done).stdout)[section]}


def test_one_screen_with_a_fix_for_each_lack(project):
    need_package("torch")
    project.program("nvidia-smi", f"print({H100!r})")
    text = succeeded(project.repro("doctor")).stdout
    assert "1 x NVIDIA H100 80GB HBM3, driver 580.65" in text
    assert "the trainer zipformer/pretrain.py is not in" in text
    assert all(text.count(f"  {name} ") == 2 for name in RECIPES)
    lacks = [line for line in text.splitlines() if " - " in line]
    assert lacks
    assert all("; " in line or ". " in line for line in lacks)
    assert len(text.splitlines()) <= 45


def test_a_framework_that_crashes_on_import_is_named(project):
    project.write("site/paddle/__init__.py", "import os; os._exit(139)")
    project.write("site/paddle/version.py", "full_version = '9.9.9'")
    done = project.repro("doctor", "--format", "json", env={"PYTHONPATH": project.path / "site"})
    assert rows(done, "frameworks")["paddle"] == {
        "name": "paddle",
        "found": "9.9.9",
        "lacks": ["does not import: status 139; reinstall it"],
    }
    assert rows(done, "smoke")["pglbox"]["lacks"] == ["paddle does not work; see above"]


@pytest.fixture
def python_with_torch_npu(project):
    """An environment with our packages and the real torch_npu wheel, and no CANN on its library path."""
    need_package("torch")
    wheel = upstream("torch-npu")
    venv.create(project.home / "env")
    (packages,) = project.home.glob("env/lib/*/site-packages")
    (packages / "all.pth").write_text(f"{wheel}\nimport site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    python = project.home / "env/bin/python"
    assert "libhccl.so" in project.run(python, "-c", "import torch").stderr
    return python


@pytest.mark.npu
def test_doctor_survives_torch_npu_without_cann(project, python_with_torch_npu):
    done = project.run(python_with_torch_npu, "-m", "repro", "doctor", "--format", "json")
    frameworks = rows(done, "frameworks")
    (lack,) = frameworks["torch_npu"]["lacks"]
    assert "libhccl.so" in lack
    assert "TORCH_DEVICE_BACKEND_AUTOLOAD=0" in lack
    assert frameworks["torch"]["lacks"] == []
    assert "torch_npu does not work; see above" in rows(done, "real")["retool-sft"]["lacks"]


@pytest.mark.cpu
def test_a_cpu_smoke_run_survives_torch_npu_without_cann(project, python_with_torch_npu):
    args = ("retool-sft", "--smoke", "--device", "cpu", "--", "trainer.total_training_steps=1")
    assert "step:1 - train/loss" in succeeded(project.run(python_with_torch_npu, "-m", "repro", *args)).stdout
