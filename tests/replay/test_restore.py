"""`repro restore`, and a replay in another place."""

import importlib.metadata
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.release.released import RELEASE
from tests.support.project import assert_refused, succeeded
from tests.support.protection import at_level
from tests.support.runs import LAUNCH, commit_all, git, train, training_project
from tests.support.tools import need_package

TORCH = ("torch", "typing_extensions", "sympy", "mpmath", "filelock", "networkx", "fsspec")
TRAINER = """
import torch, layers, far
torch.manual_seed(far.SEED)
model, rows = layers.model(), torch.tensor(eval(open("data/rows.txt").read()))
optimizer = torch.optim.AdamW(model.parameters(), 0.1)
for step in range(1, 5):
    (loss := model(rows).square().mean()).backward()
    optimizer.step(), optimizer.zero_grad(), print("step", step, "loss", loss.item(), "with", torch.__file__)
"""


@pytest.fixture
def colleague(project):
    """Another user's folder, with an export of a run whose project is still there."""
    training_project(project, f"cd {project.path}; {LAUNCH.replace('data.txt', str(project.path / 'data.txt'))}")
    train(project), succeeded(project.repro("export", "-o", "../run.zip", "last"))
    folder = project.write("../theirs/here/data.txt", "5").parent.resolve()
    project.write("data.txt", "7"), project.write("train.py", "raise SystemExit('the author has moved on')")
    return {"cwd": folder, "env": {"HOME": folder.parent}}


def test_a_replay_never_runs_in_the_authors_folder_unasked(project, colleague):
    done = project.repro("replay", project.home / "run.zip", **colleague)
    assert_refused(done, f"ran in {project.path}, which is not this project", "--restore", status=2)
    shutil.copytree(project.path, project.home / "copy")
    assert_refused(project.repro("replay", "last", cwd=project.home / "copy"), "not this project", status=2)
    assert "moved on" in project.repro("replay", "--workdir", ".", "last", cwd=project.home / "copy").stderr


@pytest.mark.parametrize("level", ["overlay", "landlock", "partial"])
def test_a_restored_replay_has_the_old_code_and_this_folders_data(project, colleague, level):
    kept = project.write("../theirs/here/out/checkpoint", "precious")
    done = succeeded(project.repro("replay", "--restore", project.home / "run.zip", **colleague, **at_level(level)))
    assert "No drift." in done.stdout and "Losses: identical over 8 steps" in done.stdout
    assert kept.read_text() == "precious" and sorted(os.listdir(colleague["cwd"])) == [".repro", "data.txt", "out"]


def test_workdir_says_where_the_data_lies_and_a_change_in_it_is_drift(project, colleague):
    words = ("replay", "--format=json", "--restore", "--workdir", project.path, project.home / "run.zip")
    found = json.loads(project.repro(*words, **colleague).stdout)
    assert ([one["name"] for one in found["drift"]], found["curves"]["verdict"]) == (["--data (data.txt)"], "differs")


def test_a_run_from_a_folder_inside_its_checkout(project):
    project.write("lib/rate.py", "LR = 3"), project.write("egs/a/rows.csv", "2")
    project.write("egs/a/train.py", "import rate; print('step 1 loss', rate.LR * int(open('rows.csv').read()))")
    project.write("egs/a/run.sh", f"export PYTHONPATH=$PWD/../../lib\n{sys.executable} train.py"), commit_all(project)
    inside = {"cwd": project.path / "egs/a"}
    succeeded(project.repro("run", "run.sh", **inside)), project.write("lib/rate.py", "LR = 50")
    assert "step 1 loss 6" in succeeded(project.repro("replay", "--restore", "last", **inside)).stdout
    succeeded(project.repro("restore", "last~1", project.home / "then", **inside))
    project.write("../then/egs/a/rows.csv", "2")
    assert succeeded(project.run(project.home / "then/repro-command.sh")).stdout == "step 1 loss 6\n"


@pytest.mark.parametrize("config", ["$(mktemp --suffix .yaml)", "generated.yaml"])
@pytest.mark.parametrize("options", [[], ["--restore"]])
def test_each_launch_gets_the_config_that_the_script_wrote_for_it(project, config, options):
    project.write("train.py", "import sys; print('step 1 loss', open(sys.argv[2]).read().split()[1])")
    loop = f"c={config}; echo lr: $lr > $c; {sys.executable} train.py --config $c"
    project.write("sweep.sh", f"for lr in 0.25 0.5; do {loop}; [[ $c == g* ]] || rm $c; done")
    succeeded(project.repro("run", "sweep.sh"))
    assert "step 1 loss 0.25\nstep 1 loss 0.5\n" in succeeded(project.repro("replay", *options, "last")).stdout


def test_nothing_is_restored_over_other_files_or_from_a_record_without_code(project):
    train(training_project(project))
    assert_refused(project.repro("restore", "last", "."), "is not empty", status=2)
    assert_refused(project.repro("restore", "last", "train.py"), "cannot restore to", status=2)
    assert_refused(project.repro("restore", RELEASE / "run.zip", "../then"), "it ran the commit 54656f6", status=2)
    assert_refused(project.repro("replay", "--restore", "--in-place", "last"), "repro restore", status=2)


def package(project, folder, name, text):
    project.write(f"{folder}/{name}.py", text)
    project.write(f"{folder}/pyproject.toml", f"[project]\nname = '{name}'\nversion = '1'\n")


@pytest.mark.cpu
def test_a_torch_run_comes_back_from_its_export_alone_with_a_new_environment(project):
    need_package("torch")
    installing = {
        "env": {name: value for name, value in os.environ.items() if name not in project.env} | {"PATH": os.defpath}
    }
    environment = project.home / "environment"
    succeeded(project.run(sys.executable, "-m", "venv", environment))
    packages = next(environment.glob("lib/*/site-packages"))
    for found in map(importlib.metadata.distribution, TORCH):
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            (packages / top).symlink_to(found.locate_file(top))
    package(project, "../library", "far", "SEED = 3"), package(project, "../upstream", "pinned", "")
    for command in (("init", "-q"), ("add", "."), ("commit", "-qm", "one")):
        git(project, "-C", "../upstream", *command)
    sources = ("-e", project.home / "library", f"git+file://{project.home}/upstream")
    succeeded(project.run(environment / "bin/pip", "install", "--no-deps", *sources, **installing))
    project.write("train.py", TRAINER), commit_all(project), project.write("data/rows.txt", "[[1.0, 2.0], [3.0, 0.5]]")
    project.write("layers.py", "import torch\ndef model(): return torch.nn.Linear(2, 1)")
    succeeded(project.repro("run", "--probe=full", environment / "bin/python", "train.py"))
    succeeded(project.repro("export", "-o", "../run.zip", "last"))
    then = project.home / "elsewhere/then"
    shutil.move(project.path / "data", project.home / "data")
    for folder in (project.path, environment, project.home / "library"):
        shutil.rmtree(folder)

    succeeded(project.repro("restore", "--venv", "run.zip", then, cwd=project.home, **installing))
    pinned = (then / "repro-requirements.txt").read_text()
    assert (
        f"torch=={importlib.metadata.version('torch')}\n" in pinned and f"git+file://{project.home}/upstream@" in pinned
    )
    Path(then, "data").symlink_to(project.home / "data")
    told = succeeded(project.repro("replay", "--restore", project.home / "run.zip", cwd=then)).stdout
    assert "Losses: identical over 4 steps: each loss, gradient" in told and f"with {then}/.venv/" in told
