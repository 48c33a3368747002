"""runs, show, diff, report, export and prune."""

import json
import re
import shutil

import pytest

from tests.support.project import assert_refused, succeeded
from tests.support.runs import commit_all, listed, shown, train, training_project
from tests.support.smoke import Smoke


def test_listing_filtering_and_showing(project):
    first = train(training_project(project))
    project.repro("run", "train.sh", "--unknown")
    assert [run["status"] for run in listed(project)["runs"]] == ["failed", "succeeded"]
    assert [run["id"] for run in listed(project, "--status", "succeeded", "--since", "1h")["runs"]] == [first]
    assert listed(project, "--target", "other")["runs"] == []
    assert "unrecognized arguments" in succeeded(project.repro("show", "last")).stdout
    assert re.search(
        r"loss \S+ at step 1, \S+ at step 8\n +[0-9.]+ ┤[\u2801-\u28ff]", project.repro("show", "last~1").stdout
    )
    assert project.repro("show", "--log", first[-6:]).stdout.startswith("step 1 loss")
    assert_refused(project.repro("show", first[:4]), "fits 2 runs", status=2)
    assert_refused(project.repro("show", "nothing"), "repro runs", status=2)


def differences(project):
    report = json.loads(project.repro("diff", "--format", "json", "last~1", "last").stdout)
    return [(one["kind"], one["name"]) for one in report["differences"]], report["curves"]


def test_a_diff_has_the_likeliest_cause_first_and_no_noise(project):
    training_project(project).write("model.py", "a = 1"), project.write(".gitignore", "out")
    commit_all(project)
    train(project, env={"SSH_TTY": "/dev/pts/1", "EDITOR": "vi"})
    train(project, env={"SSH_TTY": "/dev/pts/2", "EDITOR": "vi"})
    assert succeeded(project.repro("diff", "last~1", "last")).stdout.startswith("No difference.\nLosses: identical")
    project.write("model.py", "a = 2")
    train(project, "--lr", "0.3", env={"EDITOR": "ed", "OMP_NUM_THREADS": "4"})
    found, curves = differences(project)
    assert found == [
        ("flag", "--lr"),
        ("code", "uncommitted model.py"),
        ("environment", "OMP_NUM_THREADS"),
        ("environment", "EDITOR"),
    ]
    assert (curves["verdict"], curves["step"]) == ("differs", 3)


@pytest.mark.slow
def test_two_smoke_runs_differ_in_exactly_their_flag_variable_and_data_file(project, next_port):
    smoke = Smoke(project, "deepseek-ocr2", next_port)
    succeeded(project.run(*project.plan(*smoke.arguments())["steps"][1]["argv"]))
    rows = (smoke.folder / "data/output.jsonl").read_text().splitlines(keepends=True)
    for rate, value, lines in (("1e-3", "1", rows), ("2e-3", "2", rows[::-1])):
        project.write("mine.jsonl", "".join(lines))
        succeeded(
            smoke.run("--env", f"MINE={value}", "--", "--train-iters", "5", "--data-path", "mine.jsonl", "--lr", rate)
        )
    assert differences(project)[0] == [("flag", "--lr"), ("data", "--data-path (mine.jsonl)"), ("environment", "MINE")]
    assert "No drift." in (done := succeeded(project.repro("replay", "--strict", "last"))).stdout
    assert done.stdout.splitlines()[-1].startswith("Losses: identical over 5 steps")


def test_a_report_replaces_only_a_report(project):
    train(training_project(project))
    succeeded(project.repro("report", "last")), succeeded(project.repro("report", "last"))
    assert_refused(project.repro("report", "-o", "train.py", "last"), "not a report")


def test_an_archive_opens_without_the_store(project):
    before = shown(project, train(training_project(project)))
    succeeded(project.repro("export", "last", "-o", "run.zip"))
    assert_refused(project.repro("export", "last", "-o", "run.zip"), "File exists")
    shutil.rmtree(project.path / ".repro")
    assert {**shown(project, "run.zip"), "folder": ""} == {**before, "folder": ""}
    project.write("cut.zip", (project.path / "run.zip").read_bytes()[:500])
    assert_refused(project.repro("show", "cut.zip"), "cut short", status=2)


def test_pruning(project):
    runs = [train(training_project(project)) for _ in range(3)]
    assert_refused(project.repro("prune"), "--older-than", status=2)
    assert project.repro("prune", "--older-than", "1d").stdout == ""
    assert project.repro("prune", "--keep", "0", "--dry-run").stdout.count("would delete") == 3
    succeeded(project.repro("prune", "--keep", "1"))
    assert [run["id"] for run in listed(project)["runs"]] == runs[-1:]
