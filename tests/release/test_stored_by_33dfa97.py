"""What commit 33dfa97 stored opens whole."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from repro import runs
from repro.plan.json_form import load_plan
from repro.record.model import Record
from repro.record.streams import main_stream, steps_in
from tests.release.released import edit, printed, pytest_in
from tests.support.project import DATA, succeeded
from tests.support.runs import commit_all, listed, shown
from tests.support.tools import need_package

RELEASE = DATA / "release-33dfa97"
ARCHIVE, TEST_RUN = RELEASE / "run.zip", "20270101-062836-e17d7e"
LEVELS = ("off", "light", "full", "modules")
LOSSES, SLOWER_LOSSES = [64, 16, 4, 1], [64, 36, 20.25, 11.390625]


@pytest.fixture
def project(project):
    """The project in which the samples were made, with its store."""
    shutil.copytree(RELEASE / "project", project.path, dirs_exist_ok=True)
    for path in project.path.glob("*.py.txt"):
        path.rename(path.with_suffix(""))
    shutil.copytree(RELEASE / "store", project.path / ".repro")
    project.write(f".repro/keys/{os.geteuid()}", (RELEASE / "key").read_text())
    project.env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"
    return project


@pytest.fixture
def at_home(project):
    """The same, as if the runs had taken place in it."""
    for path in project.path.glob(".repro/runs/*/*.json"):
        path.write_text(path.read_text().replace("/srv/project", str(project.path)))
    return project


def assert_whole(project, name, level, losses):
    details = shown(project, name)
    assert (details["status"], details["nodes"][0]["host"], details["incomplete"]) == ("succeeded", "node-a", None)
    assert [row["loss"] for row in details["metrics"]] == losses
    assert (details["probe"] or {"level": "off"})["level"] == level
    assert details["configs"][0]["values"] == {"layers": "2", "dropout": "0.2", "api_key": "***"}
    assert "accuracy 0.25 at step 1, 1 at step 4" in project.repro("show", "--metric", "accuracy", name).stdout
    assert succeeded(project.repro("show", "--log", name)).stdout.count("accuracy") == 4
    tree = project.home / f"restored-{Path(name).name}"
    succeeded(project.repro("restore", name, tree))
    assert (tree / "train.py").read_text() == (project.path / "train.py").read_text()
    assert (tree / "notify.py").read_text() == 'PASSWORD = "***"\nUSER = "me"\n'
    assert "torch==2.13.0+cpu" in (tree / "repro-requirements.txt").read_text()


@pytest.mark.parametrize("level", LEVELS)
def test_a_record_is_shown_and_restored_also_after_an_export(project, level):
    assert_whole(project, level, level, LOSSES)
    succeeded(project.repro("export", "-o", "again.zip", level))
    assert_whole(project, "again.zip", level, LOSSES)


def test_an_export_is_shown_and_restored_and_loses_nothing_in_another(project):
    assert_whole(project, ARCHIVE, "full", SLOWER_LOSSES)
    succeeded(project.repro("export", "-o", "again.zip", ARCHIVE))
    with zipfile.ZipFile(ARCHIVE) as first, zipfile.ZipFile(project.path / "again.zip") as second:
        assert [name for name in first.namelist() if first.read(name) != second.read(name)] == []


@pytest.mark.parametrize("level", LEVELS[1:])
def test_a_probe_stream_is_read(project, level):
    record = Record(shown(project, level)["folder"])
    stream = main_stream(record)
    assert [step.number for step in steps_in(record, stream)] == [1, 2, 3, 4]
    assert sum(bool(step.values) for step in steps_in(record, stream)) == (4 if level == "modules" else 0)


def test_the_records_are_listed_and_reported(project, monkeypatch):
    listing = listed(project)
    assert ({run["name"] for run in listing["runs"]}, listing["unreadable"]) == ({*LEVELS, None}, [])
    succeeded(project.repro("report", *LEVELS, ARCHIVE))
    for phrase in ("accuracy", "--lr", "11.390625", "<svg"):
        assert phrase in (project.path / "report.html").read_text()
    monkeypatch.chdir(project.path)
    assert len(runs.rows()) == 5


@pytest.mark.parametrize(("a", "b", "evidence"), [("off", "light", "log"), ("full", "modules", "probe")])
def test_two_records_agree(project, a, b, evidence):
    curves = printed(project, "diff", a, b)["curves"]
    assert (curves["verdict"], curves["steps"], curves["evidence"]) == ("identical", 4, evidence)


def test_a_record_differs_from_an_export_where_the_probe_saw_it(project):
    found = printed(project, "diff", "full", ARCHIVE, status=1)
    assert "--lr" in [one["name"] for one in found["differences"]]
    assert (found["curves"]["verdict"], found["curves"]["step"], found["curves"]["evidence"]) == ("differs", 1, "probe")


def changed_files(differences):
    """Those that hold a secret, of which the release stored plain digests."""
    return sorted(one["name"] for one in differences if "notify.py" in one["name"] or "password" in one["name"])


def test_a_new_run_differs_from_a_record_only_in_the_secret_that_changed(at_home):
    need_package("torch")
    at_home.write(".gitignore", ".repro\n"), at_home.write("notify.py", ""), commit_all(at_home)
    shutil.copy(RELEASE / "project/notify.py.txt", at_home.path / "notify.py")
    succeeded(at_home.repro("run", "--probe", "full", "train.sh"))
    found = printed(at_home, "diff", "full", "last", status=1)
    assert (changed_files(found["differences"]), found["evidence"]["not_compared"]) == ([], [])
    assert (found["curves"]["verdict"], found["curves"]["evidence"]) == ("identical", "probe")
    assert found["curves"]["compared"] == ["loss", "metrics"] and "two releases" in found["curves"]["message"]
    at_home.write("db.password", "made-up-0816\n"), edit(at_home.path / "notify.py", "1234", "1235")
    succeeded(at_home.repro("run", "train.sh"))
    differences = printed(at_home, "diff", "full", "last", status=1)["differences"]
    assert changed_files(differences) == ["--password-file (db.password)", "uncommitted notify.py"]


def test_a_record_is_replayed(at_home):
    need_package("torch")
    replay = printed(at_home, "replay", "full")
    assert (replay["curves"]["verdict"], replay["curves"]["steps"]) == ("identical", 4)
    assert [one for one in replay["drift"] if one["kind"] in ("data", "config")] == []


def test_the_output_of_a_test_run_is_pruned_with_it(at_home):
    output = Path(json.loads((at_home.path / ".repro/runs" / TEST_RUN / "run.json").read_text())["output"])
    at_home.write(output / "out/model.pt")
    succeeded(at_home.repro("prune", "--keep", "0"))
    assert not output.exists() and list(at_home.path.glob(".repro/runs/2*")) == []


def test_a_saved_plan_loads_and_is_that_of_its_script(project, sandbox):
    (launch,) = load_plan(RELEASE / "plan.json").launches
    assert (launch.argv[:2], dict(launch.configs[0].values)["dropout"]) == (("python", "train.py"), "0.1")
    edit(project.path / "config.yaml", "0.2", "0.1")
    assert printed(project, "diff", RELEASE / "plan.json", "train.sh")["differences"] == []


def test_the_goldens_pass_as_they_are_and_fail_on_a_change(project, sandbox):
    need_package("torch")
    edit(project.path / "config.yaml", "0.2", "0.1")
    assert "3 passed" in succeeded(pytest_in(project)).stdout
    edit(project.path / "config.yaml", "0.1", "0.2"), edit(project.path / "train.sh", "0.25", "0.125")
    output = pytest_in(project).stdout
    for phrase in ("3 failed", "--lr: 0.25 -> 0.125", "dropout: 0.1 -> 0.2", "step 2"):
        assert phrase in output


def test_a_golden_curve_from_the_probe_holds_a_run(project):
    need_package("torch")
    same = printed(project, "verify", "--against", "goldens/quiet.curve.txt", "train.sh", "--quiet")
    assert (same["verdict"], same["steps"]) == ("identical", 4)


@pytest.mark.parametrize("command", [("repro", "run", "recipe.py"), ("./recipe.sh",)], ids=["recipe", "shim"])
def test_a_ported_recipe_trains(project, command):
    need_package("torch")
    assert "step 4 loss 11.390625" in succeeded(project.run(*command, "--lr", "0.125")).stdout
    assert (project.path / "out/model.pt").exists()
