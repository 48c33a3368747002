"""What a snapshot holds, what it costs, and how it is freed."""

import json
import os
import sys
import zipfile

import pytest

from repro.masking.secrets import mask_source
from repro.record.objects import Objects, files_in
from repro.record.snapshot import Snapshot
from repro.record.store import Store
from tests.support.planted import TOKENS
from tests.support.project import assert_refused, succeeded
from tests.support.protection import at_level
from tests.support.runs import all_stored, commit_all, git, listed, shown, train, training_project

SOURCES = {"train.py", "train.sh", "pkg/fresh.py", "conf/a.yaml", "tools/run", "shared"}


def stored_files(project, run="last"):
    return Snapshot(Store(project.path, {}).find(run).first).files


def size_of_objects(project):
    return sum(path.stat().st_size for path in project.path.glob(".repro/objects/*/*/*"))


@pytest.mark.parametrize("state", ["no git", "untracked", "committed"])
def test_it_has_source_and_configs_and_names_what_it_leaves_out(project, state):
    training_project(project)
    for name in ("pkg/fresh.py", "conf/a.yaml", "w.safetensors", "rows.jsonl", "out/config.json", "env/lib.py"):
        project.write(name, "a: 1")
    project.write("tools/run", "#!/bin/sh").chmod(0o755), (project.path / "shared").symlink_to("tools")
    project.write("env/pyvenv.cfg"), project.write("huge.py", "#" * (3 << 20)), project.write("secrets.yaml", "a: b")
    project.write(".gitignore", "env\nout\n")
    state == "no git" or git(project, "init", "-q")
    state == "committed" and commit_all(project)
    before = {path: path.read_bytes() for path in project.path.glob(".git/**/*") if path.is_file()}
    train(project)
    assert stored_files(project).keys() - {".gitignore"} == SOURCES
    assert shown(project)["snapshot"]["left_out"] == {
        "huge.py": "is over 2 MiB",
        "secrets.yaml": "may hold credentials",
    }
    assert {path: path.read_bytes() for path in project.path.glob(".git/**/*") if path.is_file()} == before


def test_it_has_submodules_and_what_the_trainer_imports_from_anywhere(project):
    project.write("../library/deep.py", "A = 1"), project.write("../other/far.py", "B = 2")
    for command in (("init", "-q"), ("add", "."), ("commit", "-qm", "one")):
        git(project, "-C", "../library", *command)
    project.write("train.py", "import sub.deep, ignored, far; print('step 1 loss', sub.deep.A + ignored.C + far.B)")
    (
        project.write(".gitignore", "ignored.py\nunused.py"),
        project.write("ignored.py", "C = 4"),
        project.write("unused.py"),
    )
    commit_all(project), git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "sub")
    project.write("sub/deep.py", "A = 10")
    succeeded(project.repro("run", sys.executable, "train.py", env={"PYTHONPATH": project.home / "other"}))
    assert "unused.py" not in stored_files(project)
    for name in ("sub/deep.py", "ignored.py", "../other/far.py"):
        project.write(name, "raise SystemExit('today')")
    assert "step 1 loss 16" in succeeded(project.repro("replay", "--restore", "last")).stdout


def test_a_second_run_of_an_unchanged_project_stores_nothing_more(project):
    training_project(project)
    for number in range(5000):
        project.write(f"pkg{number % 50}/module{number}.py", f"VALUE = {number}\n")
    train(project)
    size = size_of_objects(project)
    train(project)
    assert (len(stored_files(project)), size_of_objects(project)) == (5002, size)
    assert os.path.getsize(f"{shown(project)['folder']}/snapshot.json") < 1000


def test_a_secret_is_masked_and_a_replay_takes_it_from_the_projects_own_file(project):
    token = TOKENS["hugging face"]
    project.write(
        "train.py", f"KEY = '{token}'\npassword = 'hunter2'\nfor i in 1, 2: print('step', i, 'loss', len(KEY))"
    )
    succeeded(project.repro("run", sys.executable, "train.py"))
    assert "identical" in succeeded(project.repro("replay", "--restore", "last")).stdout
    assert not [text for text in all_stored(project.path / ".repro") if token in text or "hunter2" in text]
    assert "has *** in place of a secret: train.py" in succeeded(project.repro("restore", "last", "../then")).stderr


@pytest.mark.parametrize(
    "line",
    [
        'sil_token: str = "SIL",',
        'word_delimiter_token="|",',
        '"n_token": "vocab_size",',
        "class Qwen3_5ForTokenClassification(GenericForTokenClassification, Qwen3_5PreTrainedModel):",
        "from moe.token_dispatcher import MoEAlltoAllTokenDispatcher",
    ],
)
def test_a_tokenizers_code_is_stored_as_it_is(line):
    assert mask_source(line, "a.py") == line


def test_diff_shows_the_lines_and_the_commits_also_after_the_branch_is_gone(project):
    training_project(project).write("model.py", "WIDTH = 1\nDEPTH = 2\n"), project.write(".gitignore", "out")
    commit_all(project), train(project)
    git(project, "checkout", "-qb", "wider"), project.write("model.py", "WIDTH = 8\nDEPTH = 2\n")
    git(project, "commit", "-qam", "Widen the model"), project.write("fresh.py", "A = 1"), train(project)
    succeeded(project.run("rm", "-rf", ".git", "model.py"))
    told = project.repro("diff", "last~1", "last").stdout
    assert " Widen the model\nadded fresh.py\n@@ -0,0 +1 @@\n+A = 1\nchanged model.py\n" in told
    assert "\n-WIDTH = 1\n+WIDTH = 8\n DEPTH = 2" in told
    code = json.loads(project.repro("diff", "--format=json", "last", "last~1").stdout)["code"]
    assert (code["commits_added"], len(code["commits_removed"]), code["files"][0]["status"]) == ([], 1, "removed")


def test_git_bisect_finds_the_commit_that_moved_the_curve(project):
    project.write("train.py", "import rate\nfor step in 1, 2: print('step', step, 'loss', rate.LR / step)")
    project.write("rate.py", "LR = 1\n"), project.write(".gitignore", "__pycache__"), commit_all(project)
    succeeded(project.repro("verify", "--save", "../good.txt", sys.executable, "train.py"))
    for number in range(1, 5):
        project.write("rate.py", f"LR = {1 if number < 3 else 2}\n" + "\n" * number)
        git(project, "commit", "-qam", f"change {number}")
    git(project, "bisect", "start", "HEAD", "HEAD~4")
    verify = (sys.executable, "-m", "repro", "verify", "--against", "../good.txt", sys.executable, "train.py")
    assert "    change 3\n" in git(project, "bisect", "run", *verify).partition("is the first bad commit")[2]


@pytest.mark.parametrize("level", ["overlay", "landlock"])
def test_a_test_run_adds_its_snapshot_and_cannot_harm_the_others(project, level):
    train(training_project(project))
    project.write("train.sh", f"rm -rf .repro/objects\n{(project.path / 'train.sh').read_text()}")
    succeeded(project.repro("verify", "train.sh", **at_level(level)))
    for number, run in enumerate(listed(project)["runs"]):
        succeeded(project.repro("restore", run["id"], f"../then{number}"))
    assert not list(project.path.glob(".repro/runs/*/objects"))


def test_prune_frees_what_only_the_deleted_runs_needed(project):
    training_project(project).write("model.py", "old")
    succeeded(project.repro("verify", "train.sh"))
    project.write("model.py", "new"), train(project), project.write(".repro/outputs/mine/kept")
    succeeded(project.repro("prune", "--dry-run", "--keep", "1"))
    assert (
        "old" in all_stored(project.path / ".repro/objects") and len(list(project.path.glob(".repro/outputs/2*"))) == 2
    )
    succeeded(project.repro("prune", "--keep", "1"))
    assert "old" not in all_stored(project.path / ".repro/objects")
    assert [path.name for path in project.path.glob(".repro/outputs/[!.]*")] == ["mine"]
    succeeded(project.repro("restore", "last", "../then"))
    project.write(".repro/runs/20010203-040506-abcdef/run.json", "{")
    assert "are kept, since the record 20010203" in succeeded(project.repro("prune", "--keep", "0")).stderr


@pytest.mark.parametrize(
    "tree", [{"../escaped": "file"}, {"link": "link", "link/escaped": "link"}, {"link": "link", "link/escaped": "file"}]
)
def test_an_archive_cannot_write_outside_the_folder(project, tree):
    train(training_project(project)), succeeded(project.repro("export", "-o", "good.zip", "last"))
    objects = Objects(project.home / "made", project.home / "made", (0o700, 0o600))
    entries = {name: [objects.add(bytes(project.home)), kind] for name, kind in tree.items()}
    digest = objects.add(json.dumps(entries).encode())
    with zipfile.ZipFile(project.path / "good.zip") as good, zipfile.ZipFile(project.path / "bad.zip", "w") as bad:
        for name in good.namelist():
            is_changed = name.endswith("snapshot.json")
            bad.writestr(
                name, json.dumps({**json.loads(good.read(name)), "tree": digest}) if is_changed else good.read(name)
            )
        for _, path in files_in(project.home / "made"):
            bad.write(path, f"{name.partition('/')[0]}/objects/{path.parent.name}/{path.name}")
    assert_refused(project.repro("restore", "bad.zip", "../then"), status=2)
    assert not os.path.lexists(project.home / "escaped")
