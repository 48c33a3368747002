"""Other metrics than the loss, progress bars, long logs, and links to trackers."""

import json
import socket
import sys

import pytest

from repro.metrics.logs.folding import folded
from repro.metrics.logs.reader import LogReader
from repro.metrics.points import Series
from repro.metrics.tensorboard import event_files, read_scalars
from repro.report.plot import plot
from tests.support.project import DATA, succeeded
from tests.support.runs import shown, stored
from tests.support.tools import need_package, upstream

CASES = json.loads((DATA / "log_lines.json").read_text())["cases"]


def read(*lines):
    reader = LogReader()
    reader.feed("\n".join([*lines, ""]).encode())
    metrics = reader.metrics(points := reader.points())
    return [(one.step, one.value) for one in points], {name: [*zip(*one, strict=True)] for name, one in metrics.items()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["trainer"])
def test_each_trainers_losses_and_steps(case):
    assert read(*case["lines"])[0] == list(zip(case["steps"], case["losses"], strict=True))


@pytest.mark.parametrize(
    ("trainer", "name", "values"),
    [
        ("HF Trainer v5", "eval_loss", [(2, 2.5)]),
        ("TRL SFT", "mean_token_accuracy", [(1, 0.61), (2, 0.61)]),
        ("Megatron-LM MoE", "val/lm_loss", [(2, 10.4)]),
        ("Megatron-LM MoE", "load_balancing_loss", [(1, 1.012345), (2, 1.012345)]),
        ("verl SFT", "val/loss", [(2, 1.3)]),
        ("verl PPO/GRPO", "actor/kl_loss", [(1, 0.001), (2, 0.001)]),
        ("nanoGPT", "val_loss", [(0, 4.2823)]),
        ("torchtitan", "val/loss", [(2, 7.5)]),
        ("ESPnet2", "acc", [(100, 0.012), (200, 0.012)]),
    ],
)
def test_other_metrics_with_evaluation_apart(trainer, name, values):
    assert read(*next(case["lines"] for case in CASES if case["trainer"] == trainer))[1][name] == values


@pytest.mark.parametrize(
    "line",
    [
        "Namespace(eval_steps=500, lr=0.1, test_size=0.2, loss_scale=1.0)",
        "Loading checkpoint shards: 100%|##| 2/2 [00:01<00:00,  1.50it/s]",
        "2026-01-02 03:04:05,678 INFO saved /data/test/model-0.5.pt, error 2",
    ],
)
def test_what_is_not_a_metric(line):
    assert read(line) == ([], {})


@pytest.mark.parametrize(
    "line",
    [
        "INFO [train.py:85] (0/2) Epoch 1, batch 5, loss[loss=3.21, acc=0.5, over 444.00 frames. ]",
        "[INFO|trainer.py: 2243] step 5 loss 3.21 acc 0.5 took 1.5 s",
        "I1229 13:00:01.123456 1234 train_lib.cc:85] step 5 loss 3.21 acc 0.5",
        "13:00:01.123 | INFO | __main__:train:85 - step 5 loss 3.21 acc 0.5 in 1.5s at 3.5 it/s",
    ],
)
def test_a_loggers_place_and_a_word_of_the_sentence_are_not_metrics(line):
    assert read(line) == ([(5, 3.21)], {"acc": [(5, 0.5)]})


def test_steps_go_on_across_epochs_where_the_log_gives_their_length():
    lines = [f"Epoch(train) [{epoch}][{step}/100]  loss: 0.{epoch}" for epoch in (1, 2) for step in (50, 100)]
    assert [step for step, _ in read(*lines)[0]] == [50, 100, 150, 200]


def test_a_printed_loss_comes_before_a_bars_and_an_epochs_mean_counts_last():
    bars = [f"{n}0%|# | {n}/10 [00:01<00:01, 1it/s, loss=0.{n}]" for n in (1, 2, 3)]
    assert read(*bars, "step 3 loss 0.3001", "Epoch 1: loss 9.0")[0] == [(3, 0.3001)]
    assert read("Epoch 1: train loss 0.5, val acc 0.7") == ([(1, 0.5)], {"val_acc": [(1, 0.7)]})


@pytest.mark.parametrize("lags", [True, False], ids=["loss set in the loop", "loss set after the update"])
def test_a_bar_gives_every_step_and_is_folded_in_the_log(project, lags):
    need_package("tqdm")
    drawing = "for i in bar:" if lags else "for i in range(1, 41):\n    bar.update()"
    source = f"from tqdm import tqdm\nbar = tqdm(range(1, 41), mininterval=0)\n{drawing}\n"
    source += "    bar.set_postfix(loss=f'{1 / i:.4f}')"
    project.write("train.py", f"{source}\nbar.close(); print('done', file=bar.fp)")
    succeeded(project.repro("run", sys.executable, "train.py"))
    assert [(one["step"], one["printed"]) for one in shown(project)["metrics"]] == [
        (i, f"{1 / i:.4f}") for i in range(1, 41)
    ]
    log = stored(project, "log.txt").read_bytes()
    assert (log.count(b"%|"), b"40/40" in log, b"done\n" in log) == (1, True, True)


@pytest.mark.parametrize(
    ("log", "kept"),
    [
        (b"a\r\nb\r\n", b"a\r\nb\r\n"),
        (b"\r1%|#|\r2%|#|\r     \rstep 1\n\r3%|#|\n", b"step 1\n3%|#|\n"),
        (b"got 1 MB\rgot 22 MB\rValueError: x\n", b"got 22 MB\rValueError: x\n"),
        (b"\r1%|a|\n\r5%|b|\x1b[A\n\r9%|b|\x1b[A\r2%|a|\n", b"2%|a|\n"),
    ],
)
def test_only_redraws_are_folded(log, kept):
    assert folded(log) == kept


def test_a_long_run_is_read_once_and_compared_to_its_last_step(project):
    project.write(
        "train.py", "import sys\nfor i in range(1, 600_001): print('step', i, 'loss', 1 + (i == int(sys.argv[1])))"
    )
    for changed in (0, 599_999):
        succeeded(project.repro("run", sys.executable, "train.py", changed))
        stored_log = next(path for path in project.path.glob(".repro/runs/*/log.txt") if path.stat().st_size)
        stored_log.write_bytes(b"")
    curves = json.loads(project.repro("diff", "--format=json", "last~1", "last").stdout)["curves"]
    assert (curves["steps"], curves["step"]) == (600_000, 599_999)


def test_the_plot_is_an_unbroken_line_with_both_axes():
    *rows, axis, steps = plot(Series([0, 100], [4.0, 0.0]), is_ascii=True)
    assert [row[:12].strip() for row in rows[::3]] == ["4 +", "3 +", "2 +", "1 +", "0 +"]
    assert {column for row in rows for column, mark in enumerate(row[12:]) if mark == "*"} == set(range(64))
    assert (axis.count("+"), steps.split()) == (6, ["0", "25", "50", "75", "100", "step"])
    assert plot(Series([1, 2, 3], [float("nan"), 1e308, -1e308])) and not plot(Series([1], [1.0]))


def test_the_right_tag_of_event_files_is_the_loss_and_the_record_links_to_them(project):
    source = """
from tensorboard.summary import Writer
sets = {"megatron": ["z_loss", "lm loss", "lm loss vs samples"], "ppo": ["actor/kl_loss", "actor/pg_loss"]}
sets |= {"keras/train": ["epoch_loss"], "keras/validation": ["epoch_loss"]}
for folder, tags in sets.items():
    writer = Writer(folder)
    [writer.add_scalar(tag, len(folder + tag), 7) for tag in tags], writer.close()
"""
    project.write("train.py", source)
    succeeded(project.repro("run", upstream("verl") / "bin/python", "train.py"))
    for folder, loss in (("megatron", 15), ("ppo", 16), ("keras", 21)):
        scalars = read_scalars(event_files([str(project.path / folder)], 0))
        assert [(one.step, one.value) for one in scalars.points] == [(7, loss)]
    assert list(scalars.metrics) == ["epoch_loss", "validation/epoch_loss"]
    assert (shown(project)["trackers"][0]["kind"], shown(project)["trackers"][0]["folder"]) == (
        "tensorboard",
        str(project.path / "megatron"),
    )


TRACKED = """
import os, sys, mlflow, wandb
print("run", os.environ["REPRO_RUN_ID"])
wandb.init(project="p", mode=sys.argv[1]), mlflow.set_tracking_uri(sys.argv[2])
with mlflow.start_run() as run:
    for step in 1, 2:
        print("step", step, "loss", 1 / step), wandb.log({"loss": 1 / step}), mlflow.log_metric("loss", 1 / step)
print("ids", wandb.run.id, run.info.run_id)
"""


@pytest.mark.slow
def test_a_record_links_to_its_trackers_and_a_test_run_posts_to_none(project):
    project.write("train.py", TRACKED)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        env = {"PYTHONPATH": upstream("trackers"), "WANDB_BASE_URL": address, "WANDB_ERROR_REPORTING": "false"}
        env |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true", "WANDB_API_KEY": "a" * 40}
        done = succeeded(project.repro("run", sys.executable, "train.py", "offline", project.path / "mlruns", env=env))
        details = shown(project)
        assert f"run {details['id']}\n" in done.stdout
        assert f"ids {' '.join(one['id'] for one in details['trackers'])}\n" in done.stdout
        assert details["snapshot"]["files"] == 1
        succeeded(project.repro("run", "--smoke", sys.executable, "train.py", "online", address, env=env))
        with pytest.raises(BlockingIOError):
            server.accept()
