"""`repro init`."""

import json
from importlib import metadata

import pytest

from repro.onboarding import workflow
from repro.settings import load_settings
from tests.support.project import assert_refused, succeeded
from tests.support.runs import commit_all
from tests.support.tools import upstream
from tests.testing.test_plugin import pytest_in

pytestmark = pytest.mark.usefixtures("sandbox")
SCRIPTS = {
    "scripts/env.sh": "LR=0.1",
    "scripts/plain [1].sh": ". scripts/env.sh; python t.py --lr $LR",
    "scripts/ascend.sh": "export CUDA_DEVICE_MAX_CONNECTIONS=1 HCCL_CONNECT_TIMEOUT=9; torchrun t.py",
    "scripts/gpu.sh": "CUDA_VISIBLE_DEVICES=0 python t.py",
    "scripts/needs.sh": "python t.py ${1:?a folder}",
    "scripts/varies.sh": "python t.py $(od -An -N8 -tx8 /dev/urandom)",
    "scripts/ignored/a.sh": "exit 1",
    "tools/lint.sh": "echo fine",
    ".gitignore": "ignored/",
}


def files_of(project):
    return {path: path.read_bytes() for path in project.path.rglob("*") if path.is_file() and ".git/" not in str(path)}


@pytest.fixture
def repository(project):
    for name, text in SCRIPTS.items():
        project.write(name, text)
    commit_all(project)
    return project


def test_from_nothing_to_green_tests(repository):
    told = succeeded(repository.repro("init")).stdout
    assert "needs.sh: launches nothing" in told and "a folder" in told and "varies.sh: differs between" in told
    assert "lint.sh" not in told and "env.sh" not in told
    marks = {launch.name: launch.marks for launch in load_settings(repository.path).launch}
    assert marks == {"scripts-ascend": ("npu",), "scripts-gpu": ("cuda",)}
    before = files_of(repository)
    succeeded(repository.repro("init"))
    assert files_of(repository) == before
    assert "3 passed" in succeeded(pytest_in(repository)).stdout
    succeeded(repository.run(upstream("actionlint") / "bin/actionlint", workflow.PATH))


@pytest.mark.parametrize(
    "own",
    [
        b'\xef\xbb\xbf# Ours.\r\n[project]\r\nname = "p"',
        b'[tool.repro]\nshare_runs = true\n\n[tool.other]\nscripts = "x"\n',
        b'[tool.repro.slurm]\npartition = "a"\n',
    ],
    ids=["windows", "own-table", "inner-table"],
)
def test_nothing_of_the_users_is_overwritten(project, own):
    project.write("pyproject.toml", own)
    project.write("a.sh", "python t.py")
    kept = [project.write(name, "mine") for name in (workflow.PATH, "goldens/a.sh.json")]
    succeeded(project.repro("init"))
    lines = iter((project.path / "pyproject.toml").read_bytes().splitlines())
    assert all(line in lines for line in own.splitlines()) and load_settings(project.path).scripts == ("*.sh",)
    assert [path.read_text() for path in kept] == ["mine"] * 2


def test_a_second_call_writes_the_golden_of_a_launch_that_was_added(project):
    project.write("a.sh", "python t.py ${1:?}")
    assert_refused(project.repro("init"), "a.sh: launches nothing", "no script under")
    project.write("pyproject.toml", '[[tool.repro.launch]]\nname = "a"\ncommand = "a.sh 1"\n')
    succeeded(project.repro("init"))
    assert (project.path / "goldens/launches/a.json").exists()


def test_the_workflow_installs_from_where_repro_came_with_no_login(monkeypatch):
    origin = {"url": "https://me:made-up@git.example/repro", "vcs_info": {"commit_id": "abc"}}
    monkeypatch.setattr(metadata.PathDistribution, "read_text", lambda *_: json.dumps(origin))
    assert workflow.installed_from() == "git+https://git.example/repro@abc"


@pytest.mark.parametrize(
    ("scripts", "proposed"),
    [
        ({"a_prepare.sh": "python tokenize_text.py", "run.sh": "python train.py"}, "run.sh"),
        ({"app/demo.sh": "swift app --model m", "train/lora.sh": "swift sft --model m"}, "train/lora.sh"),
        ({"a_train_data.sh": "python download.py", "run.sh": "torchrun main.py"}, "run.sh"),
    ],
)
def test_the_proposed_test_is_of_a_script_that_trains(project, scripts, proposed):
    for name, text in scripts.items():
        project.write(name, text)
    commit_all(project)
    assert f'command = "{proposed}"' in succeeded(project.repro("init")).stdout
