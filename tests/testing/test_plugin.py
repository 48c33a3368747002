"""The plugin as a user's repository gets it, by installing the package."""

import json
import shutil
import sys

import pytest

from tests.support.project import succeeded

pytestmark = pytest.mark.usefixtures("sandbox")
SCRIPT = """#!/bin/bash
set -e
export HF_TOKEN=s3cret-1 PYTHONPATH=$PWD:$PYTHONPATH SEEN=${AMBIENT:-no}
out=$HOME/$USER/$(hostname)-$(nproc)-$(date +%F_%T.%N)-$RANDOM-$(echo $RANDOM)
mkdir -p logs ~/cache; cd "$(dirname "$(readlink -f "$0")")/.."
stdbuf -oL python p.py $RANDOM $(shuf -i 1-9999 -n1) $(id -un) $(uname -n) 2>&1 | tee logs/p.log
torchrun "$(dirname "$(readlink -f "$0")")/t.py" --lr 1e-5 --out $out --tmp $(mktemp) --hub $HF_TOKEN "$@" > logs/t.log
"""
TEST = """
def test_train(trace_script, assert_golden):
    assert_golden(trace_script("scripts/train.sh", "--epochs", 3, env={"N": 2}))
"""


def pytest_in(project, *args, **details):
    return project.run(sys.executable, "-m", "pytest", "-q", *args, **details)


@pytest.fixture
def repository(project):
    project.write("pyproject.toml", '[tool.pytest.ini_options]\ntestpaths = ["tests"]\n')
    project.write("scripts/train.sh", SCRIPT), project.write("tests/test_scripts.py", TEST)
    return project


def test_a_golden_is_written_only_on_request_and_fails_with_the_diff(repository):
    golden = repository.path / "tests/goldens/test_scripts/test_train.json"
    missing = pytest_in(repository)
    assert (missing.returncode, golden.exists()) == (1, False)
    assert "--repro-update" in missing.stdout
    succeeded(pytest_in(repository, "--repro-update"))
    succeeded(pytest_in(repository))

    _, launch = json.loads(golden.read_text())["steps"]
    assert launch["argv"][:2] == ["torchrun", "<WORKDIR>/scripts/t.py"]
    assert launch["env"]["HF_TOKEN"] == "${HF_TOKEN}"
    assert "s3cret" not in golden.read_text()

    repository.write("scripts/train.sh", SCRIPT.replace("1e-5", "2e-5"))
    changed = pytest_in(repository)
    assert changed.returncode == 1
    assert "(golden -> now):\n  launch 2: --lr: 1e-5 -> 2e-5\n" in changed.stdout
    succeeded(repository.repro("diff", golden, golden))


def test_a_golden_is_the_same_in_another_checkout_environment_sandbox_and_worker(repository, level):
    succeeded(pytest_in(repository, "--repro-update"))
    other = shutil.copytree(
        repository.path, repository.home / "other checkout", ignore=shutil.ignore_patterns("__pycache__")
    )
    elsewhere = {
        "HOME": other,
        "USER": "someone",
        "TZ": "Asia/Tokyo",
        "AMBIENT": "yes",
        "PYTHONPATH": "/x",
        "PATH": "/bin:/usr/bin",
    }
    succeeded(pytest_in(repository, "--repro-update", "-n", "2", "--repro-sandbox", level, cwd=other, env=elsewhere))
    name = "tests/goldens/test_scripts/test_train.json"
    assert (other / name).read_text() == (repository.path / name).read_text()


@pytest.mark.parametrize("pytest_settings", ["", '[tool.pytest.ini_options]\ntestpaths = ["tests"]\n'])
def test_a_glob_gives_one_test_for_each_script(project, pytest_settings):
    project.write("pyproject.toml", pytest_settings + '[tool.repro]\nscripts = ["scripts/**/*.sh"]\nenv = {N = 4}\n')
    for name in ("scripts/a.sh", "scripts/deep/a.sh", "other.sh", "tests/helper.sh"):
        project.write(name, "python t.py $N")
    assert "2 failed" in pytest_in(project).stdout
    succeeded(pytest_in(project, "--repro-update"))
    assert json.loads((project.path / "goldens/scripts/deep/a.sh.json").read_text())["steps"][0]["argv"][-1] == "4"
    project.write("scripts/a.sh", "python t.py $N; exit 3")
    output = pytest_in(project, "-n", "2").stdout
    assert "exit status: 0 -> 3" in output
    assert "1 failed, 1 passed" in output


def test_what_would_test_nothing_fails(project):
    project.write("pyproject.toml", '[tool.repro]\nscripts = "*.sh"\n')
    assert "matches no file" in pytest_in(project).stderr
    project.write("empty.sh", "echo Usage; exit 1")
    done = pytest_in(project, "--repro-update")
    assert done.returncode == 1
    assert "launches nothing" in done.stdout
