"""The package as users install it: outside the checkout, with no extras."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import ROOT, assert_refused, step, succeeded
from tests.support.tools import need_program

ENTRY_POINTS = {
    "zipformer": "run_multi_node_multi_gpu.sh --master-addr 127.0.0.1 --node-rank 0",
    "retool-sft": "run_qwen3_4b_sft_npu.sh --ascend-env none",
    "deepseek-ocr2": "finetune_ocr2.sh --ascend-env none",
    "pglbox": "run_pglbox.sh --dependency-url none",
}


def call(*argv, cwd):
    succeeded(subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True))


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_recipes_and_entry_points_work_once_installed(project, source):
    copy, environment = project.home / "source", project.home / "my env"
    for name in ("repro", "legacy_sh"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    if source == "git":
        git = (
            need_program("git"),
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        )
        for arguments in (["init"], ["add", "."], ["commit", "-m", "test"]):
            call(*git, *arguments, cwd=copy)
        requirement = f"git+file://{copy}"
    else:
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", copy, cwd=project.home)
        (requirement,) = project.home.glob("repro_launch-*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", environment, cwd=project.home)
    call(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", requirement, cwd=project.home)
    shutil.rmtree(copy)

    project.env |= {"PATH": f"{project.bin}:{environment}/bin:{os.defpath}", "CUDA_VISIBLE_DEVICES": "0"}
    project.write("data/mine")
    for recipe, line in ENTRY_POINTS.items():
        project.checkout(recipe, "print('launched')")
        assert "launched" in succeeded(project.run("bash", "-c", line)).stdout
        assert "launched" in succeeded(project.run("repro", recipe, *line.split()[1:])).stdout

    helpers = Path(succeeded(project.run("repro", "helpers")).stdout.strip())
    assert sorted(path.name for path in helpers.iterdir()) == ["parse_options.sh", "pglbox_util.sh"]
    smoke_plan = json.loads(succeeded(project.run("repro", "pglbox", "--smoke", "--format", "json")).stdout)
    assert Path(step(smoke_plan, "launch")["argv"][-1]).is_file()
    assert_refused(project.run("repro", "zipformer", "--smoke"), "pip install torch numpy")
    assert "not installed" in succeeded(project.run("repro", "doctor")).stdout
    if source == "wheel":
        assert_reports_and_selftests(project, environment)


def assert_reports_and_selftests(project, environment):
    succeeded(project.run("repro", "report", "last"))
    assert_refused(project.run("repro", "selftest", "--device=cpu"), "run `pip install torch numpy`", status=2)
    call(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "pytest", cwd=project.home)
    hidden = {"ASCEND_RT_VISIBLE_DEVICES": "-1"}
    *_, counts, last = succeeded(
        project.run("pytest", "--pyargs", "repro", "-m", "npu", env=hidden)
    ).stdout.splitlines()
    assert "12 skipped" in counts and last.startswith("repro: no test ran on an NPU (")
    assert project.run("pytest", "--pyargs", "repro", "-m", "cpu", "--require-device=cpu").returncode == 1
