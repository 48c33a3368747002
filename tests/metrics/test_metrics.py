import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.analysis.curves import compare_curves
from repro.metrics.logs.reader import LogReader
from repro.metrics.points import digits_shown
from repro.metrics.tensorboard import event_files, read_scalars
from tests.support.project import succeeded
from tests.support.tools import upstream

ICEFALL = (
    "2025-01-01 10:00:00,123 INFO [pretrain.py:1032] ({}/8) Epoch {}, batch {}, loss[loss={}, "
    "over 9.00 frames. ], tot_loss[loss=9.9], lr: 2.29e-03"
)


def points(text, pattern=None, size=1 << 20):
    reader, data = LogReader(pattern), text.encode() + b"\n"
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    return reader.points()


@pytest.mark.parametrize(
    ("line", "step", "loss"),
    [
        (ICEFALL.format(0, 1, 50, 6.1), 50, "6.1"),
        ("Epoch 1/6: 3%|# step:2 - train/loss:5.1281657218933105 - train/lr(1e-3):5.0", 2, "5.1281657218933105"),
        (
            "iteration        3/       9 | learning rate: 9.9E-07 | loss: 1.912345E+00 | elapsed time per iteration: 9",
            3,
            "1.912345E+00",
        ),
        (
            " [2025-01-01] iteration  10/ 500 | consumed samples: 80 | lm loss: 1.0E+01 | loss scale: 1.0 |",
            10,
            "1.0E+01",
        ),
        ("[INFO] [model_util.py:  119]:\tSpeed 0.012 sec/batch \t Batch:1000\t  Loss:1.234 \t", 1000, "1.234"),
        ("{'loss': 2.3456, 'grad_norm': 1.5, 'learning_rate': 5e-05, 'epoch': 0.1}", 1, "2.3456"),
        ("{'loss': '2.346', 'grad_norm': '1.5', 'epoch': '0.1'}", 1, "2.346"),
        ("\x1b[32mstep: 12 \x1b[0m loss:  8.21 memory: 1GiB", 12, "8.21"),
        ("iter 7: loss 4.2e-1, time 3ms", 7, "4.2e-1"),
        ("Epoch [1/5], Step [100/600], Loss: 0.25", 100, "0.25"),
        ('{"step": 4, "train_loss": 0.5}', 4, "0.5"),
        ("loss=nan at step 9", 9, "nan"),
        ("step 3 loss 1.5 val_loss 9.0", 3, "1.5"),
    ],
)
def test_each_format(line, step, loss):
    assert [point[:2] for point in points(line)] == [(step, loss)]


@pytest.mark.parametrize(
    "line",
    [
        "step:4 - val/loss:4.43",
        "eval step 3 loss 1.0",
        "{'eval_loss': 1.0}",
        "step 3 loss_scale 2",
        "step 3: loss information",
    ],
)
def test_what_is_no_training_loss(line):
    assert points(line) == []


def test_other_figures():
    (point,) = points("step:2 - train/loss:5.1 - train/lr(1e-3):5.0 - train/time(s):1.75")
    assert (point.lr, point.seconds) == (0.005, 1.75)


def test_the_lowest_rank_counts_and_epochs_follow_each_other():
    lines = [
        ICEFALL.format(rank, epoch, batch, f"{rank}.{epoch}{batch}")
        for epoch in (1, 2)
        for batch in (0, 5)
        for rank in (3, 2)
    ]
    assert [point[:3] for point in points("\n".join(lines))][1:3] == [
        (2, "2.15", "epoch 1, batch 5"),
        (3, "2.20", "epoch 2, batch 0"),
    ]


def test_the_order_in_which_ranks_print_is_no_difference():
    a, b = ([f"step {step} loss {rank}.{step}\n" for step in range(1, 6)] for rank in (1, 2))
    interleaved = ["".join(x + y for x, y in zip(*pair, strict=True)) for pair in ((a, b), (b, a))]
    for first, second in (interleaved, ("".join(a + b), "".join(b + a))):
        assert compare_curves(points(first), points(second)).outcome == "identical"


@given(st.integers(1, 40))
def test_chunks_do_not_matter(size):
    text = "".join(f"10%\rstep {step} loss 1.{step}\r\n" for step in range(9))
    assert points(text, size=size) == points(text)


@pytest.mark.parametrize("pattern", [r"L=(?P<loss>\S+) i=(?P<step>\d+)", r"L=(\S+)"])
def test_a_pattern_of_ones_own(pattern):
    assert [point[:2] for point in points("L=0.5 i=1\nL=x i=2", pattern)] == [(1, "0.5")]


def test_digits():
    assert digits_shown(points("step 1 loss 0.0125\nstep 2 loss 1.5E+00")) == 3


def test_event_files_that_tensorboard_itself_wrote(project):
    source = """
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary import Writer
from tensorboard.summary.writer.event_file_writer import EventFileWriter
tensors, plain = Writer("a/tb"), EventFileWriter("b")
for step, loss in ((0, 2.5), (300, 0.1)):
    for tag, value in (("train/loss", loss), ("eval/loss", 9.0), ("lr", 1.0)):
        tensors.add_scalar(tag, value, step)
        summary = summary_pb2.Summary(value=[dict(tag=tag, simple_value=value)])
        plain.add_event(event_pb2.Event(wall_time=1, step=step, summary=summary))
tensors.close(), plain.close()
"""
    succeeded(project.run(upstream("verl") / "bin/python", "-c", source))
    for folder in "ab":
        (path,) = event_files([str(project.path / folder)], 0)
        with open(path, "ab") as file:
            file.write(b"cut short")
        assert [point[:2] for point in read_scalars([path]).points] == [(0, "2.5"), (300, "0.100000001")]


def test_a_patterns_own_group_named_rank_may_hold_any_text():
    assert [point.loss for point in points("gpu-a L=0.5", r"(?P<rank>\S+) L=(?P<loss>\S+)")] == ["0.5"]
