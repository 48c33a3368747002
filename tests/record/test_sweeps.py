"""Each training of a run has its own curve and its own row."""

import csv
import io
import json
import sys

import pytest

import repro.runs
from tests.support.project import assert_refused, succeeded
from tests.support.runs import listed, shown
from tests.support.sweeps import RATES, TRAINER
from tests.support.tools import need_package

TRAIN = f"{sys.executable} train.py --output_dir out$lr --lr $lr"
LOOP = f"for lr in {' '.join(RATES)}; do"
HYDRA = (
    """
import hydra
@hydra.main(config_path=".", config_name="config", version_base=None)
def main(args):
"""
    + "".join(f"    {line}\n" for line in TRAINER.partition("parse_args()\n")[2].splitlines())
    + "import time\nmain()\n"
)
SCRIPTS = {
    "serial": f"{LOOP} {TRAIN} | cat; done",
    "parallel": f"{LOOP} {TRAIN} --pause 0.005 & done; wait",
    "parallel, to files": f"{LOOP} {TRAIN} --pause 0.005 > $lr.log 2>&1 & done; wait",
    "xargs": f"echo {' '.join(RATES)} | xargs -n 1 -P 3 {sys.executable} train.py --pause 0.005 --lr",
    "hydra": f"{sys.executable} multirun.py -m lr={','.join(RATES)}",
}


def sweep(project, script, *options):
    project.write("train.py", TRAINER), project.write("multirun.py", HYDRA), project.write("sweep.sh", script)
    project.write("config.yaml", "lr: 1\npause: 0\n")
    return project.repro("run", *options, "sweep.sh")


def table(project, *options):
    return list(csv.DictReader(io.StringIO(succeeded(project.repro("runs", "--format=csv", *options)).stdout)))


@pytest.mark.parametrize("kind", SCRIPTS)
def test_each_training_has_its_own_curve(project, kind):
    kind != "hydra" or need_package("hydra")
    succeeded(sweep(project, SCRIPTS[kind]))
    rows = table(project, "--sort", "loss")
    assert [row["lr"] for row in rows] == ["0.3", "0.1", "0.01"]
    for row in rows:
        details = shown(project, row["id"])
        wanted = [(step, f"{(1 - float(row['lr'])) ** step:.6g}") for step in range(1, 41)]
        assert [(point["step"], point["printed"]) for point in details["metrics"]] == wanted
        assert details["other_metrics"]["val/loss"]["step"] == [10, 20, 30, 40]


def test_any_metric_ranks_them_and_a_failed_trial_comes_last(project):
    sweep(
        project,
        f"for lr in x {' '.join(RATES)}; do {TRAIN}; {sys.executable} -c \"print('test acc: ${{lr/x/0}}5')\"; done",
    )

    def order(*options):
        return [row["lr"] for row in table(project, "--sort", *options)]

    assert order("val_loss") == ["0.1", "0.01", "0.3", "x"]
    assert order("val/accuracy") == ["0.01", "0.1", "0.3", "x"]
    assert order("Test acc") == order("val/accuracy", "--reverse") == ["0.3", "0.1", "0.01", "x"]
    assert [row["id"][-2:] for row in table(project, "--status", "failed")] == [":1"]
    assert_refused(project.repro("runs", "--sort", "bleu"), "they have loss, ", status=2)
    title, first, *_ = succeeded(project.repro("runs", "--sort", "loss")).stdout.splitlines()
    assert " lr " in title and "output_dir" not in title and " 6.36681e-07 " in first


def test_one_training_is_a_run_for_diff_and_replay(project):
    succeeded(sweep(project, SCRIPTS["serial"]))
    found = json.loads(project.repro("diff", "--format=json", "last:1", "last:2").stdout)
    assert [one["name"] for one in found["differences"] if not one["minor"]] == ["--lr"]
    assert "identical over 40 steps, to" in succeeded(project.repro("replay", "last:2")).stdout
    assert "in 3 trainings" in succeeded(project.repro("replay", "last~1")).stdout
    assert_refused(project.repro("show", "last:4"), "has 3 trainings", status=2)


def test_a_script_that_prepares_trains_and_evaluates_is_one_row(project):
    printing = f"{sys.executable} -c \"print('{{}}')\""
    succeeded(sweep(project, f"lr=0.1; {printing.format('1 file')}; {TRAIN}; {printing.format('test accuracy: 0.75')}"))
    (run,) = listed(project)["runs"]
    assert (run["trainings"], run["last_step"], run["last_metrics"]["test_accuracy"]) == (None, 40, 0.75)


def test_names_and_tags_select_runs_and_stay_text_in_a_spreadsheet(project):
    for name, tag, note in (("=1+1", "a", "@x"), ("-2+3", "b", "-0.5"), ("plain", "b", '\t=x,"y"\nz')):
        sweep(
            project,
            f'{sys.executable} train.py --lr 0.1 --note="$NOTE"',
            f"--name={name}",
            "--tag",
            tag,
            "--env",
            f"NOTE={note}",
        )
    rows = [(row["name"], row["note"]) for row in table(project)]
    assert rows == [("plain", '\'\t=x,"y"\nz'), ("'-2+3", "-0.5"), ("'=1+1", "'@x")]
    assert [run["name"] for run in listed(project, "--tag", "b")["runs"]] == ["plain", "-2+3"]
    assert shown(project, "=1+1")["tags"] == ["a"]
    assert "--note" in project.repro("diff", "=1+1", "plain").stdout


def test_the_python_reader_gives_rows_and_columns(project):
    succeeded(sweep(project, SCRIPTS["serial"], "--tag", "lr"))
    home = project.path / ".repro"
    rows = repro.runs.rows(tag="lr", home=home)
    assert [row["settings.lr"] for row in rows] == [0.01, 0.3, 0.1] and repro.runs.rows(tag="x", home=home) == []
    best = min(rows, key=lambda row: row["metrics.val/loss"])
    assert repro.runs.settings(best["id"], home=home)["lr"] == 0.1
    columns = repro.runs.metrics("last", home=home)
    assert {len(column) for column in columns.values()} == {3 * (40 + 40 + 4 + 4)}
    assert (best["id"], "val/loss", "evaluation", 40, 0.025) in zip(*columns.values(), strict=True)
