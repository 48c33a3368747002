"""`repro prune` deletes only what repro made, and nothing that another run needs."""

import json
import os
import shutil
import sys
import time

import pytest

from repro.record import pruning
from repro.record.holds import holding
from repro.record.store import Store
from tests.support.project import assert_refused, finish, succeeded, wait_until
from tests.support.runs import listed, shown, stored, train, training_project

# Its second start waits, so that the test can prune beside it.
PAUSES = """
import os, sys, time
print("step 1 loss 0.5", f"step 2 loss 0.{os.getpid()}", sep="\\n", flush=True)
if len([name for name in os.listdir(sys.argv[1]) if name[0] == "2"]) > 1:
    print("waiting", flush=True)
    while os.path.exists(f"/proc/{sys.argv[2]}"):
        time.sleep(0.05)
"""


def prune_all(project, **details):
    return succeeded(project.repro("prune", "--keep", "0", **details))


def amend(path, **fields):
    path.write_text(json.dumps({**json.loads(path.read_text()), **fields}))


@pytest.mark.parametrize("age", ["6M", "6m", "1.5m", "6mo", "1y", "6", "-1d"])
@pytest.mark.parametrize("command", [("prune", "--older-than"), ("runs", "--since")])
def test_an_unclear_age_is_refused(project, command, age):
    assert_refused(project.repro(command[0], f"{command[1]}={age}"), "min", status=2)


def test_an_age_in_minutes(project):
    train(training_project(project))
    amend(stored(project, "run.json"), started=time.time() - 3600)
    assert succeeded(project.repro("prune", "--older-than", "90min")).stdout == ""
    assert "deleted" in succeeded(project.repro("prune", "--older-than", "30min")).stdout


def test_what_repro_did_not_make_stays(project):
    first = train(training_project(project))
    store = project.path / ".repro"
    shutil.copytree(store / "runs" / first, store / "runs/backup")
    own = [f"outputs/{first}/model.pt", f"runs/{first}/model.pt", "runs/Jan01_board/events", "runs/notes.txt"]
    own += [f"objects/{os.getuid()}/ab/cafe.pt", "objects/mesh.obj", "outputs/20010203-040506-abcdef/model.pt"]
    for name in own:
        project.write(store / name, "mine")
    assert "model.pt" in prune_all(project).stderr
    assert [name for name in own if not (store / name).exists()] == []
    listing = listed(project)
    assert (len(listing["runs"]), listing["unreadable"]) == (1, [])
    assert not (store / "runs" / first / "log.txt").exists()
    succeeded(project.repro("restore", store / "runs/backup", "../then"))


def test_an_output_that_the_user_placed_stays(project):
    succeeded(training_project(project).repro("verify", "--output", "../kept", "train.sh"))
    prune_all(project)
    assert len(list(project.home.glob("kept/*/out/checkpoint"))) == 2


def test_a_copy_of_a_store_deletes_only_its_own_outputs(project):
    succeeded(training_project(project).repro("verify", "train.sh"))
    copy = shutil.copytree(project.path, project.home / "copy")
    prune_all(project, cwd=copy)
    assert [len(list(top.glob(".repro/outputs/2*"))) for top in (project.path, copy)] == [2, 0]


def test_an_output_that_a_kept_run_reads_stays_with_its_run(project):
    succeeded(training_project(project).repro("verify", "train.sh"))
    used, unused = project.path.glob(".repro/outputs/*/out/checkpoint")
    project.write("evaluate.py")
    succeeded(project.repro("run", sys.executable, "evaluate.py", "--model", used))
    assert "uses its output" in succeeded(project.repro("prune", "--keep", "1")).stderr
    assert (used.exists(), unused.exists()) == (True, False)
    prune_all(project)
    assert not used.exists()


@pytest.mark.parametrize("command", ["verify", "verify --in-place", "replay"])
def test_a_live_command_keeps_its_runs(project, command):
    project.write("train.py", PAUSES)
    with project.start("sleep", "300") as gate:
        try:
            target = (sys.executable, "train.py", project.path / ".repro/runs", gate.pid)
            if command == "replay":
                succeeded(project.repro("run", *target))
            process = project.start_repro(*command.split(), *(["last"] if command == "replay" else target))
            wait_until(lambda: any("waiting" in log.read_text() for log in project.path.glob(".repro/runs/*/log.txt")))
            done = prune_all(project)
        finally:
            gate.terminate()
    assert done.stdout == "" and "still running" in done.stderr
    assert finish(process).returncode == 1
    assert prune_all(project).stdout.count("deleted") == 2


@pytest.mark.parametrize(
    ("table", "days", "is_kept"), [("elsewhere", 0, True), ("elsewhere", 8, False), ("", 0, False)]
)
def test_the_hold_of_a_process_that_cannot_be_seen(project, table, days, is_kept):
    identifier = train(training_project(project))
    with holding(Store(project.path, {}), [identifier]) as store:
        path = store.holds / store.hold
        amend(path, start="another", **({"table": table} if table else {}))
        os.utime(path, (0, time.time() - days * 86400))
        assert (prune_all(project).stdout == "") == is_kept


def test_a_run_that_starts_meanwhile_keeps_the_objects_that_it_reuses(project):
    shutil.rmtree(stored(project, "", train(training_project(project))))
    store = Store(project.path, {})
    unused = pruning.unused_objects(store, ())
    assert unused
    train(project)
    with pytest.raises(pruning.StillNeeded, match="started meanwhile"):
        pruning.delete_objects(store, unused)
    succeeded(project.repro("restore", "last", "../then"))


def test_a_run_that_is_still_writing_its_record_is_kept(project):
    train(training_project(project))
    amend(stored(project, "run.json"), is_closing=True, process={"table": "elsewhere"})
    assert prune_all(project).stdout == ""
    assert shown(project)["status"] == "succeeded"


@pytest.mark.parametrize("command", ["run", "verify"])
@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda packed: packed[: len(packed) // 2], lambda _: b"x\x01\x03\0\0\0\0\x01"]
)
def test_a_damaged_object_is_written_anew(project, command, damage):
    first = train(training_project(project))
    shutil.rmtree(project.path / "out")
    for path in project.path.glob(".repro/objects/*/??/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert_refused(project.repro("export", first), "damaged", status=2)
    succeeded(project.repro(command, "train.sh"))
    for run in ("last", first):
        succeeded(project.repro("restore", run, f"../{run}"))
        assert (project.home / run / "train.py").read_text() == (project.path / "train.py").read_text()
