"""What commit 6da253c stored opens whole."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from repro.plan import EnvChange
from repro.plan.json_form import load_plan
from tests.release.released import RELEASE, edit, printed, pytest_in
from tests.support.project import commands, step, succeeded
from tests.support.runs import listed, shown
from tests.support.tools import need_program

RECORD, ARCHIVED = "20261226-210452-3693ff", "20261226-210452-b2df4f"
PLAN, ARCHIVE = RELEASE / "plan.json", RELEASE / "run.zip"
COMMAND = "/usr/bin/python3 train.py --config config.yaml --data data.txt --lr 0.25 --output_dir out"
# The learning rate and the losses of each run.
RUNS = {RECORD: (0.25, [4.0, 2.0, 1.5, 1.125]), ARCHIVED: (0.5, [4.0, 2.0, 1.0, 0.5])}
CURVE = "goldens/test_train/test_losses.curve.txt"


@pytest.fixture
def project(project):
    """The project in which the samples were made, with the record in its store."""
    shutil.copytree(RELEASE / "project", project.path, dirs_exist_ok=True)
    for path in project.path.glob("*.py.txt"):
        path.rename(path.with_suffix(""))
    shutil.copytree(RELEASE / "runs", project.path / ".repro/runs")
    return project


@pytest.fixture
def trainer():
    need_program("python3", "/usr/bin")


def changes(differences):
    return [(one["name"], one["a"], one["b"]) for one in differences]


def stored_text(run, name):
    if run == RECORD:
        return (RELEASE / "runs" / run / name).read_text()
    with zipfile.ZipFile(ARCHIVE) as archive:
        return archive.read(f"{run}/{name}").decode()


def within(actual, expected):
    """`actual`, without the fields that have been added since `expected` was stored."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: within(actual[key], expected[key]) for key in expected if key in actual}
    return actual


def assert_whole(project, name, run):
    rate, losses = RUNS[run]
    details = shown(project, name)
    summary, provenance = (json.loads(stored_text(run, file)) for file in ("run.json", "provenance.json"))
    for field in ("id", "target", "command", "workdir", "status", "exit_status", "started", "ended", "last_loss"):
        assert details[field] == summary[field]
    assert [(node["host"], node["node_rank"]) for node in details["nodes"]] == [("node-a", 0)]
    assert within(details, provenance) == provenance
    assert [(row["step"], row["loss"], row["lr"]) for row in details["metrics"]] == [
        (number, loss, rate) for number, loss in enumerate(losses, 1)
    ]
    times = [json.loads(line)["time"] for line in stored_text(run, "metrics.jsonl").splitlines()]
    assert [row["time"] for row in details["metrics"]] == times
    assert succeeded(project.repro("show", "--log", name)).stdout == stored_text(run, "log.txt")


def test_a_saved_plan_loads():
    plan = load_plan(PLAN)
    (launch,) = plan.launches
    assert (plan.target, plan.workdir, plan.script.exit_status) == ("train.sh", "/srv/project", 0)
    assert (" ".join(launch.argv), launch.cwd) == (COMMAND, "/srv/project")
    assert launch.env == (EnvChange("set", "MODE", "fast"),)
    assert (launch.source, launch.line) == ("/srv/project/train.sh", 6)
    assert launch.stdout == launch.stderr == (launch.log, "terminal") == ("/srv/project/logs/train.log", "terminal")


def test_a_saved_plan_is_compared_with_a_script_and_a_run(project, sandbox):
    assert printed(project, "diff", PLAN, "train.sh")["differences"] == []
    assert ("--lr", "0.25", "0.5") in changes(printed(project, "diff", PLAN, ARCHIVE, status=1)["differences"])


def test_the_goldens_pass_as_they_are(project, sandbox, trainer):
    assert "3 passed" in succeeded(pytest_in(project)).stdout
    for golden in (RELEASE / "project").glob("goldens/*/*"):
        assert (project.path / golden.relative_to(RELEASE / "project")).read_bytes() == golden.read_bytes()


def test_a_golden_does_not_cover_the_values_of_a_config(project, sandbox):
    project.write("config.yaml", "layers: 48\nwidth: 16\n")
    assert "2 passed" in succeeded(pytest_in(project, "-k", "test_launch")).stdout


def test_the_goldens_fail_on_a_changed_flag(project, sandbox, trainer):
    edit(project.path / "train.sh", "0.25", "0.75"), edit(project.path / "recipe.py", "0.25", "0.125")
    output = pytest_in(project).stdout
    for phrase in ("3 failed", "--lr: 0.25 -> 0.75", "--lr: 0.25 -> 0.125", "step 3"):
        assert phrase in output


def test_a_golden_curve_holds_a_run(project, trainer):
    same = printed(project, "verify", "--against", CURVE, "train.sh")
    assert (same["verdict"], same["steps"]) == ("identical", 4)
    other = printed(project, "verify", "--against", CURVE, "train.sh", "--lr", "0.5", status=1)
    assert (other["verdict"], other["step"], float(other["a"]), float(other["b"])) == ("differs", 3, 1.5, 1.0)


@pytest.mark.parametrize(("name", "run"), [(RECORD, RECORD), (ARCHIVE, ARCHIVED)], ids=["record", "archive"])
def test_a_run_is_shown_whole_also_after_an_export(project, name, run):
    assert_whole(project, name, run)
    text = succeeded(project.repro("show", name)).stdout
    for phrase in (run, "succeeded", "54656f6", f"{RUNS[run][1][-1]:.6f}"):
        assert phrase in text
    succeeded(project.repro("export", "-o", "again.zip", name))
    assert_whole(project, "again.zip", run)
    with zipfile.ZipFile(project.path / "again.zip") as archive:
        for file in ("code.diff", "environment.json", "log.times"):
            assert archive.read(f"{run}/{file}").decode() == stored_text(run, file)


def test_a_record_is_listed(project):
    listing = listed(project)
    (run,) = listing["runs"]
    assert (run["id"], run["status"], run["last_step"], run["last_loss"]) == (RECORD, "succeeded", 4, "1.125000")
    assert listing["unreadable"] == []


def test_a_record_is_compared_with_an_archive(project):
    found = printed(project, "diff", RECORD, ARCHIVE, status=1)
    assert changes(found["differences"]) == [("--lr", "0.25", "0.5"), ("LR", None, "0.5")]
    assert (found["curves"]["verdict"], found["curves"]["step"]) == ("differs", 3)


def test_a_report_has_both_runs(project):
    succeeded(project.repro("report", RECORD, ARCHIVE))
    page = (project.path / "report.html").read_text()
    for phrase in (RECORD, ARCHIVED, "--lr", "1.125000", "0.500000", "<svg"):
        assert phrase in page


def test_a_record_is_replayed(project, trainer):
    for path in (project.path / ".repro/runs" / RECORD).glob("*.json"):
        path.write_text(path.read_text().replace("/srv/project", str(project.path)))
    replay = printed(project, "replay", "--output", "again", RECORD)
    assert (replay["curves"]["verdict"], replay["curves"]["steps"]) == ("identical", 4)
    # The run had an uncommitted change to its config, and the same data.
    drifted = " ".join(change["name"] for change in replay["drift"] if change["kind"] == "data")
    assert ("config.yaml" in drifted, "data.txt" in drifted) == (True, False)
    assert shown(project, replay["run"])["replay_of"] == RECORD
    assert [path.read_text() for path in project.path.glob("again/**/checkpoint")] == ["1.125 fast"]


def test_a_ported_recipe_plans_its_launch(project):
    plan = printed(project, "run", "--dry-run", "recipe.py", "--lr", "0.5")
    assert commands(plan) == [COMMAND.replace("0.25", "0.5")]
    launch = step(plan, "launch")
    assert (launch["env"], launch["log"]) == ({"MODE": "fast"}, str(project.path / "logs/train.log"))


@pytest.mark.parametrize("command", [("repro", "run", "recipe.py"), ("./recipe.sh",)], ids=["recipe", "shim"])
def test_a_ported_recipe_trains(project, trainer, command):
    (project.bin / "repro").symlink_to(Path(sys.executable).with_name("repro"))
    succeeded(project.run(*command, "--lr", "0.5"))
    assert (project.path / "out/checkpoint").read_text() == "0.5 fast"
    assert (project.path / "logs/train.log").read_text() == stored_text(ARCHIVED, "log.txt")
