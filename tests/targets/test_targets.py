"""Any command line is a target."""

import json
import os
import shlex
import sys

import pytest

from tests.support.checking import codes, findings_of
from tests.support.project import assert_refused, commands, launches, succeeded
from tests.support.runs import TRAINER, listed, shown, training_project

pytestmark = pytest.mark.usefixtures("sandbox")
ARGUMENTS = "--data data.txt --output_dir out"


@pytest.fixture
def project(project):
    training_project(project, 'python train.py "$@"').write("pkg/fit.py", TRAINER)
    project.write("train", f"#!{sys.executable}\n{TRAINER}").chmod(0o755)
    project.write("go.sh", '#!/bin/sh\npython train.py "$@"').chmod(0o755)
    os.symlink(sys.executable, project.bin / "python")
    project.program("uv", "import os, sys; os.execvp(sys.argv[2], sys.argv[2:])")
    return project


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python train.py", "train.py"),
        (f"{sys.executable} -u train.py", "train.py"),
        ("env MODE=1 python -m pkg.fit", "pkg.fit"),
        ("MODE=1 timeout 60 python train.py", "train.py"),
        ("uv run python train.py", "train.py"),
        ("./train", "./train"),
        ("'python train.py'", "train.py"),
        ("bash -eu train.sh", "train.sh"),
        ("env MODE=1 nohup sh train.sh", "train.sh"),
        ("timeout 60 ./go.sh", "./go.sh"),
        ("bash -c 'python train.py \"$@\" | cat' name", "bash"),
    ],
)
def test_a_command_runs_and_is_verified_and_replayed(project, command, name):
    words = shlex.split(f"{command} {ARGUMENTS}")
    succeeded(project.repro("run", *words))
    saved = (project.path / "out/checkpoint").read_text()
    (run,) = listed(project)["runs"]
    assert (run["target"], run["last_step"]) == (name, 8)
    assert saved.endswith(" 1") == ("MODE" in command)

    assert "Losses: identical over 8 steps" in succeeded(project.repro("replay", "--strict", "last")).stdout
    assert succeeded(project.repro("verify", *words)).stdout.startswith("identical over 8 steps")
    assert (project.path / "out/checkpoint").read_text() == saved


def test_a_command_gives_its_own_status_and_python(project):
    assert project.repro("run", "--", "python", "-c", "raise SystemExit(3)").returncode == 3
    succeeded(project.repro("run", "./train", "--output_dir", "out"))
    assert "pytest" in shown(project)["packages"]


def test_a_crash_behind_a_pipe_in_bash_c_is_seen(project):
    assert project.repro("run", "bash", "-c", "python train.py --lr x | cat").returncode == 2
    assert codes(findings_of(project, "--static", "bash", "-c", "python train.py | cat")) == ["hidden-exit-status"]


def test_trace_check_and_diff_need_no_launcher_here(project):
    # Some checkouts have a folder of their launcher's name.
    project.write("swift/__init__.py")
    line = ["env", "NPROC_PER_NODE=2", "swift", "sft", "--lr", "1"]
    plan = json.loads(succeeded(project.repro("trace", "--format", "json", *line)).stdout)
    assert (plan["target"], commands(plan)) == ("swift sft", ["swift sft --lr 1"])
    assert launches(plan)[0]["env"] == {"NPROC_PER_NODE": "2"}
    variables = ["--env", "CUDA_VISIBLE_DEVICES=0", "--env", "NPROC_PER_NODE=2"]
    assert codes(findings_of(project, "--static", *variables, "swift", "sft")) == ["too-many-processes"]
    assert project.repro("diff", "python train.py --lr 1", "train.sh --lr 2").stdout.startswith("--lr: 1 -> 2\n")


def test_the_fixtures_take_a_command(project):
    project.write("pyproject.toml")
    test = """
def test_it(trace_script, assert_golden, assert_golden_curve):
    assert_golden(trace_script("python", "train.py", "--lr", LR))
    assert_golden_curve("python train.py --output_dir out", steps=3)
"""
    pytest_ = (sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider")
    project.write("test_it.py", f"LR = 1{test}")
    succeeded(project.run(*pytest_, "--repro-update")), succeeded(project.run(*pytest_))
    project.write("test_it.py", f"LR = 2{test}")
    assert_refused(project.run(*pytest_), "--lr: 1 -> 2")


def test_a_command_is_submitted_under_its_trainers_name(project):
    script = succeeded(project.repro("submit", "slurm", "--dry-run", "-N2", "torchrun", "train.py", "--lr", "1")).stdout
    assert "#SBATCH --job-name=train.py" in script and "torchrun train.py" in script


@pytest.mark.parametrize(
    ("words", "told", "status"),
    [
        ("run train.py", "`python train.py`", 1),
        ("run pyhton train.py", "nor a program on PATH", 1),
        ("run pkg", "is a folder", 1),
        ("run deepspeed train.py", "deepspeed is not on PATH", 127),
        ("run bash absent.sh", "absent.sh: No such file", 1),
        ("check --static ssh host ./train", "starts the job elsewhere", 2),
        ("port python train.py", "needs no port", 2),
    ],
)
def test_a_wrong_target(project, words, told, status):
    project.program("ssh", "")
    assert_refused(project.repro(*words.split()), told, status=status)
