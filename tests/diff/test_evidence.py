"""`diff` says "No difference." only of what it has compared."""

import json
import os
import sys

import pytest

from repro.provenance import code
from repro.provenance import file_digests as fingerprints
from tests.support.project import assert_refused, succeeded
from tests.support.runs import LAUNCH, commit_all, git, shown, stored, train, training_project

FOREIGN = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}


@pytest.fixture(autouse=True)
def trainer(project):
    training_project(project).write("lib/model.py", "w = 1")


def diff(project):
    return project.repro("diff", "last~1", "last")


def assert_an_edit_shows(project, name, **details):
    train(project, **details), train(project, **details)
    same = succeeded(diff(project))
    assert same.stdout.startswith("No difference.") and "Compared: flags, variables" in same.stderr
    project.write(name, "w = 2")
    train(project, **details)
    assert_refused(diff(project), name)


def test_with_no_checkout(project):
    assert_an_edit_shows(project, "lib/model.py")


def test_in_a_checkout_of_another_user(project):
    commit_all(project)
    assert_an_edit_shows(project, "lib/model.py", env=FOREIGN)


@pytest.mark.parametrize("added", [[], ["lib"]])
def test_in_a_checkout_with_no_commit(project, added):
    git(project, "init", "-q"), git(project, "add", *added)
    assert_an_edit_shows(project, "lib/model.py")
    assert "no commit" in project.repro("show", "last").stdout


@pytest.mark.parametrize("is_submodule", [True, False])
def test_in_an_inner_checkout(project, is_submodule):
    if not is_submodule:
        git(project, "init", "-q"), git(project, "add", "train.py"), git(project, "commit", "-qm", "one")
    for words in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "inner")):
        git(project, "-C", "lib", *words)
    if is_submodule:
        commit_all(project)
    assert_an_edit_shows(project, "lib/model.py")
    git(project, "-C", "lib", "commit", "-qam", "edit"), train(project)
    git(project, "-C", "lib", "commit", "--allow-empty", "-qm", "more"), train(project)
    assert_refused(diff(project), "uncommitted lib:")


def test_in_a_file_that_git_assumes_unchanged(project):
    commit_all(project), git(project, "update-index", "--assume-unchanged", "lib/model.py")
    assert_an_edit_shows(project, "lib/model.py")


def test_any_number_of_untracked_files_count(project, monkeypatch):
    commit_all(project)
    monkeypatch.setattr(code, "MOST_NAMED_FILES", 3)
    for number in range(9):
        project.write(f"new/{number}.py", "w = 1")
    before = code.code_state(str(project.path))[0]
    project.write("new/8.py", "w = 2")
    after = code.code_state(str(project.path))[0]
    assert before["changed"] == after["changed"] and before["others"] != after["others"]


def test_a_data_folder_of_any_size_counts_by_names_sizes_and_dates(project, monkeypatch):
    (
        monkeypatch.setattr(fingerprints, "FOLDER_LISTED_FILES", 3),
        monkeypatch.setattr(fingerprints, "FOLDER_READ_FILES", 2),
    )
    last = [project.write(f"data/{number}", "x") for number in range(9)][-1]
    seen = []
    for change in (lambda: None, lambda: os.utime(last, (1, 1)), lambda: last.write_text("xx"), last.unlink):
        change()
        seen.append(str(fingerprints.fingerprint(str(project.path / "data"), None)["whole"]))
    assert len(set(seen)) == 4


def test_data_behind_a_link_counts_and_is_said_to_be_listed(project):
    project.write("train.sh", "export DATA_DIR=shards\n" + LAUNCH), project.write("shards/index", "1")
    shard = project.write("../far/0.bin", "a")
    (
        (project.path / "shards/train").symlink_to(shard.parent),
        (shard.parent / "loop").symlink_to(project.path / "shards"),
    )
    train(project), train(project)
    assert "Only in part: DATA_DIR, by names, sizes and dates" in succeeded(diff(project)).stderr
    shard.write_text("b"), os.utime(shard, (1, 1)), train(project)
    assert_refused(diff(project), "DATA_DIR (shards), modified since")


def test_a_variable_of_an_earlier_launch_counts(project):
    project.write("prepare.py"), project.write("train.sh", f"SPLIT=$(<split) {sys.executable} prepare.py\n{LAUNCH}")
    for split in "ab":
        project.write("split", split), train(project)
    assert_refused(diff(project), "launch 1: SPLIT: a -> b")


def test_code_that_git_could_read_only_once_cannot_be_judged(project):
    commit_all(project), train(project)
    project.program("git", "raise SystemExit('fatal: dubious ownership')"), train(project)
    (project.bin / "git").unlink()
    assert_refused(diff(project), "Could not judge", "Not compared: the code", "dubious ownership", status=2)
    assert_refused(project.repro("replay", "--strict", "last"), "Could not judge the drift", status=2)
    evidence = json.loads(project.repro("diff", "--format", "json", "last~1", "last").stdout)["evidence"]
    assert len(evidence["not_compared"]) == 1
    succeeded(project.repro("report", "last~1", "last"))
    assert "Could not judge" in (project.path / "report.html").read_text()


def test_a_record_that_a_full_disk_cut_says_so(project):
    project.write("train.sh", f"{LAUNCH}; head -c 300000 /dev/zero")
    for _ in range(2):
        (project.path / "out/checkpoint").unlink(missing_ok=True)
        succeeded(project.run("bash", "-c", f"ulimit -f 200; exec {sys.executable} -m repro run train.sh"))
    assert shown(project)["incomplete"] == "File too large" and "cut short" in project.repro("show", "last").stdout
    assert_refused(diff(project), "Could not judge", "is incomplete", status=2)


def test_last_does_not_pass_over_a_damaged_record(project):
    first, second = train(project), train(project)
    stored(project, "run.json").write_text("{")
    for name in ("last", "last~0"):
        assert_refused(project.repro("show", name), f"cannot tell which run is {name}", second, status=2)
    assert shown(project, first)["id"] == first


PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)
"""


@pytest.mark.parametrize("edit", [b"changed\n", b"a line of text 1\n" * 6_000_000], ids=["shrunk", "same size"])
def test_a_large_changed_file_costs_little_memory(project, edit):
    project.write("table.txt", b"a line of text 0\n" * 6_000_000), commit_all(project)
    project.write("table.txt", edit), project.write("lib/model.py", "w = 2")
    peak = succeeded(project.run(sys.executable, "-c", PEAK, sys.executable, "-m", "repro", "run", "train.sh")).stdout
    assert int(peak) < 200 and "table.txt" in shown(project)["code"]["changed"]
    assert "+w = 2" in stored(project, "code.diff").read_text()
