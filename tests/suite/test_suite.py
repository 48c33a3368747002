"""`repro test`: its tests, its forms and its short run."""

import sys
from xml.etree import ElementTree

import pytest

from tests.support.project import assert_refused, succeeded
from tests.support.protection import users_files
from tests.support.resumable import OWN_LOOP, PLAIN
from tests.support.runs import report_of

TRAIN = (sys.executable, "train.py", "--output_dir", "out")
RESUME = "--resume-args=--resume {checkpoint}"
# Millions of steps, whose epoch ends with a batch of one row.
LONG = """
import os, sys, torch
torch.manual_seed(0)
rows = torch.randn(400_001, 4)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), *[torch.nn.BatchNorm1d(4)] * ("norm" in sys.argv))
optimizer, first = torch.optim.Adam(model.parameters()), 0
if os.path.exists("last.pt"):
    saved = torch.load("last.pt")
    model.load_state_dict(saved["model"]), optimizer.load_state_dict(saved["optimizer"])
    first, _ = saved["epoch"] + 1, torch.set_rng_state(saved["rng"])
for epoch in range(first, 100):
    for batch in torch.utils.data.DataLoader(rows, 8, True):
        optimizer.zero_grad(), model(batch).square().mean().backward(), optimizer.step()
    states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save({**states, "epoch": epoch, "rng": torch.get_rng_state()}, "last.pt")
"""
ONE_FILE = """
import json, os, sys
step, weight, speed = json.load(open("state.json")) if os.path.exists("state.json") else (0, 0.0, 0.0)
speed *= "forgets" not in sys.argv
for step in range(step + 1, 13):
    speed = speed / 2 + (3 - weight) / 10
    weight += speed
    print("step", step, "loss", (3 - weight) ** 2, flush=True)
    if step % 4 == 0:
        with open("state.json", "w") as file:
            file.write(json.dumps([step, weight, speed]).ljust(60))
"""


def statuses(report):
    return {one["name"]: one["status"] for one in report["tests"]}


def test_a_correct_trainer_passes_in_three_starts_and_keeps_its_files(project):
    project.write("train.py", PLAIN)
    before = users_files(project)
    report = report_of(project, RESUME, *TRAIN)
    assert statuses(report) == dict.fromkeys(("launch", "trains", "repeats", "resumes"), "passed")
    assert (report["status"], report["starts"], users_files(project)) == (0, 3, before)
    assert "loss" in report["compared"] and "gradient" in report["not_compared"]


@pytest.mark.parametrize(
    ("fault", "expected", "status", "told"),
    [
        ("unseeded", ("failed", "undecided"), 1, "Python's `random` has no fixed seed"),
        ("speed", ("passed", "failed"), 1, "after the resume"),
        ("unsaved", ("passed", "undecided"), 0, "let it save more often"),
    ],
)
def test_it_ends_with_a_line_for_each_test_and_then_the_causes(project, fault, expected, status, told):
    project.write("train.py", PLAIN)
    done = project.repro("test", "--junit=reports/junit.xml", RESUME, *TRAIN, "--fault", fault)
    lines = [line.split()[:2] for line in done.stdout.splitlines()[2:4]]
    assert lines == [[name, one.upper()] for name, one in zip(("repeats", "resumes"), expected, strict=True)]
    assert (done.returncode, told in done.stdout, "step 1 loss" in done.stderr) == (status, True, False)
    (suite,) = ElementTree.parse(project.path / "reports/junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("*/failure"))) == ("4", str(status), status)


def test_a_crash_fails_trains_and_its_text_stays_text(project):
    project.write("train.py", r"raise ValueError('<b>`no` rows\x07</b>')")
    done = project.repro("test", "--format=markdown", "--junit=junit.xml", *TRAIN)
    assert done.returncode == 1 and "- **trains** failed" in done.stdout and "- **repeats** skipped" in done.stdout
    assert "<b>`no` rows" in ElementTree.parse(project.path / "junit.xml").find(".//failure").text


def test_a_command_that_trains_nothing_is_no_pass(project):
    project.write("train.py", "print('done')")
    report = report_of(project, *TRAIN)
    assert (report["verdict"], report["status"]) == ("undecided", 2)


@pytest.mark.parametrize(
    ("option", "told"),
    [("--only=fast", "choose from"), ("--only=alike", "needs --versus"), ("--base=main", "needs a git checkout")],
)
def test_options_that_do_not_fit_are_refused(project, option, told):
    project.write("train.py", PLAIN)
    assert_refused(project.repro("test", option, *TRAIN), told, status=2)


@pytest.mark.parametrize(("word", "status"), [("whole", "passed"), ("forgets", "failed")])
def test_a_trainer_with_no_framework_that_saves_over_one_file(project, word, status):
    project.write("train.py", ONE_FILE)
    assert report_of(project, sys.executable, "train.py", word)["resumes"]["status"] == status


@pytest.mark.cpu
def test_a_long_training_is_cut_to_its_epochs_ends(project):
    project.write("train.py", LONG)
    report = report_of(project, sys.executable, "train.py")
    assert (set(statuses(report).values()), report["starts"]) == ({"passed"}, 3)
    assert "a loader of 50,001 batches was cut to its first 8 and its last" in report["notes"]
    crash = report_of(project, sys.executable, "train.py", "norm")
    assert crash["trains"]["status"] == "failed" and "more than 1 value per channel" in crash["trains"]["message"]


COUNTING = """
import torch
rows, model = torch.ones({rows}, 1), torch.nn.Linear(1, 1)
loader, optimizer = torch.utils.data.DataLoader(rows, 1, True), torch.optim.Adam(model.parameters())
for epoch in range(2):
    logged, seen = [], 0
    for x in loader:
        model(x).sum().backward(), optimizer.step(), optimizer.zero_grad()
        seen += 1
        seen % 50 or logged.append(1)
    {end}
"""


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("rows", "end", "status", "starts"),
    [
        (100_000, "sum(logged) / len(logged)", "passed", 2),
        (150, "assert seen == len(loader.dataset)", "passed", 2),
        (150, "torch.ones(seen) + rows[:, 0]", "passed", 2),
        (150, "1 / 0", "failed", 3),
    ],
)
def test_a_trainer_that_fails_on_a_short_epoch_is_tried_with_less_cut(project, rows, end, status, starts):
    project.write("train.py", COUNTING.format(rows=rows, end=end))
    report = report_of(project, "--only=trains", sys.executable, "train.py")
    assert (report["trains"]["status"], report["starts"]) == (status, starts)


@pytest.mark.cpu
def test_another_accumulation_trains_alike(project):
    project.write("train.py", OWN_LOOP)
    other = f"--versus={sys.executable} train.py --batch 4 --accumulate 2"
    assert statuses(report_of(project, "--only=alike", other, *TRAIN)) == {"alike": "passed"}


def test_a_launchs_table_gives_pytest_tests_that_share_their_starts(project):
    project.write("train.py", PLAIN)
    table = """
[[tool.repro.launch]]
name = "{0}"
command = "{1} train.py --output_dir out --fault {0}"
test = {{ resume_args = "--resume {{checkpoint}}" }}
"""
    project.write("pyproject.toml", "".join(table.format(name, sys.executable) for name in ("none", "speed")))
    selection = ("--repro-only", "-k", "launch or trains or repeats or resumes", "-n2", f"--basetemp={project.home}/t")
    told = project.run(sys.executable, "-m", "pytest", *selection, "--repro-summary=summary.md").stdout
    assert "1 failed, 7 passed" in told and "speed-resumes" in told
    assert len(list(project.home.glob("t/**/repro-none/runs/2*"))) == 3
    assert "after the resume" in (project.path / "summary.md").read_text()


def test_the_runs_keep_the_trainers_output(project):
    project.write("train.py", PLAIN)
    (run,) = report_of(project, "--only=trains", *TRAIN)["runs"]
    assert "step 12 loss" in succeeded(project.repro("show", "--log", run)).stdout
