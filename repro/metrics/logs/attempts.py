"""The attempts of a launch that was restarted, as one training."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

from repro.metrics.logs.reader import LogReader
from repro.metrics.logs.renumbering import Stretch, by_global_step, earlier_steps
from repro.metrics.logs.splitting import read_log
from repro.metrics.points import Points, Series
from repro.metrics.series import Training
from repro.record.model import Record
from repro.record.streams import step_count_of


def of_all_attempts(record: Record, launch: Mapping[str, Any], end: int | None) -> Training:
    """Each attempt replaces the steps that it trains again. `end` is where the launch's log ends."""
    attempts = [{"log_offset": launch["log_offset"], "steps_before": 0}, *launch["restarts"]]
    ends = [*(one["log_offset"] for one in attempts[1:]), end]
    reached = [
        *(one["steps_reached"] for one in attempts[1:]),
        step_count_of(record),
    ]
    training = Training(Points.of([]))
    for attempt, own_end, last in zip(attempts, ends, reached, strict=True):
        reader, before = read_log(record, LogReader(), attempt["log_offset"], own_end), attempt["steps_before"]
        stretch = Stretch(earlier_steps(record) + before, max(0, last - before) or None, is_counted=bool(before))
        points = _after(training.points, by_global_step(reader, record, stretch))
        training = _joined(training, Training(points, reader.metrics(points))) if points else training
    return training


def _after(earlier: Points, points: Points) -> Points:
    """A log that counts in each epoch is placed by its labels, or else after the end."""
    if not (earlier and points and earlier[-1].label):
        return points
    label = points[0].label
    same = (step for step, other in zip(earlier.steps, earlier.texts("label"), strict=True) if other == label)
    return points.shifted(next(same, earlier.steps[-1] + 1) - points.steps[0]) if label else points


def _joined(earlier: Training, later: Training) -> Training:
    first = later.points.steps[0]
    points = Points.of([*earlier.points[: bisect_left(earlier.points.steps, first)], *later.points])
    empty = Series(array("q"), array("d"))
    pairs = {
        name: (earlier.metrics.get(name, empty), later.metrics.get(name, empty))
        for name in {**earlier.metrics, **later.metrics}
    }
    joined = {name: _spliced(*pair, first) for name, pair in pairs.items()}
    return Training(points, {name: series for name, series in joined.items() if series.steps})


def _spliced(earlier: Series, later: Series, first: int) -> Series:
    kept = bisect_left(earlier.steps, min(first, *later.steps[:1]) if later.steps else first)
    return Series(
        array("q", [*earlier.steps[:kept], *later.steps]), array("d", [*earlier.values[:kept], *later.values])
    )
