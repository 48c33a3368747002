"""The log lines of popular trainers, in their formats and with made-up numbers."""

import pytest

from repro.metrics.logs.reader import LogReader
from repro.metrics.rows import is_higher_better

BAR = "10%|#  | {i}/100 [00:01<00:09, 9.9it/s"
# Each with whether it has the run's loss, and some of its other metrics.
LINES = {
    "timm": ("Train: 0 [ {i}/1251 (  4%)]  Loss: 6.{i} (6.93)  Time: 0.5s, 2000.10/s  LR: 1.0e-05", True, {"lr": 1e-5}),
    "torchtitan": ("INFO - step: {i}  loss:  6.{i}  grad_norm:  1.5  mfu: 0.03%", True, {"mfu": 0.03}),
    "detectron2": ("eta: 1:02:03  iter: {i}9  total_loss: 6.{i}  loss_cls: 0.8", False, {"total_loss": 6.3}),
    "imagenet": ("Epoch: [0][ {i}1/5005]\tLoss 6.{i} (6.9e+00)\tAcc@1   0.39 (  0.12)", True, {"acc@1": 0.39}),
    "open_clip": (
        "Train Epoch: 0 [ {i}28/1024 (12%)] Data (t): 0.01 Batch (t): 0.5, 256.1/s, Logit Scale: 14.2 Loss: "
        "6.{i} (4.8)",
        True,
        {"logit_scale": 14.2},
    ),
    "litgpt": ("Epoch 1 | iter {i} step {i} | loss train: 6.{i}, val: n/a", False, {"loss_train": 6.3}),
    "nanochat": ("step 0000{i}/21400 (0.00%) | loss: 6.{i} | lrm: 1.00 | mfu: 48.20", True, {"lrm": 1}),
    "Lightning": ("Epoch 0/9 ━━━╸━━ {i}/430 45.2it/s train/loss: 6.{i} train/acc: 0.81", True, {"train/acc": 0.81}),
    "Stable-Baselines3": ("|    ep_rew_mean     | 6.{i}       |", False, {"ep_rew_mean": 6.3}),
    "DCGAN": ("[0/1][{i}/6] Loss_D: 6.{i} Loss_G: 0.7 D(x): 0.5", False, {"loss_d": 6.3, "d(x)": 0.5}),
    "a bar with no loss": (BAR + ", kl=6.{i}, clip_frac=0.2]", False, {"kl": 6.3, "clip_frac": 0.2}),
    "PaddleOCR": ("ppocr INFO: epoch: [1/500], global_step: {i}0, acc: 0.1, loss: 6.{i}", True, {"acc": 0.1}),
    "a long line": (
        "step {i} loss 6.{i}" + "".join(f" n{n}_norm: 0.5" for n in range(3000)),
        True,
        {"n2999_norm": 0.5},
    ),
}


def read(line):
    reader = LogReader()
    reader.feed("".join(line.replace("{i}", str(i)) + "\n" for i in (1, 2, 3)).encode())
    return reader


@pytest.mark.parametrize("name", LINES)
def test_each_number_is_a_metric_under_its_own_name(name):
    line, has_the_loss, expected = LINES[name]
    reader = read(line)
    last = {name: series.values[-1] for name, series in reader.metrics(reader.points()).items()}
    assert [point.loss for point in reader.points()] == ["6.1", "6.2", "6.3"] * has_the_loss
    assert expected.items() <= last.items() and "ppocr" not in last and not reader.left_out


def test_a_limit_says_what_it_has_left_out():
    assert "after the first 5,000" in read("step {i} loss 1.0" + "".join(f" n{n}_x: 0.5" for n in range(5001))).left_out


@pytest.mark.parametrize(
    ("names", "expected"),
    [("dice mAP50 ndcg@10 mrr r2 return win_rate", True), ("fid_score dice_loss wer ppl", False), ("kl lr", None)],
)
def test_the_better_direction_is_known_or_is_not_guessed(names, expected):
    assert {is_higher_better(f"val_{name}") for name in names.split()} == {expected}
