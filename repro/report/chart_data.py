"""The lines of a report's charts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from repro.analysis.alignment import aligned_points
from repro.metrics.extraction import training_of
from repro.metrics.points import Points, Series, is_evaluation
from repro.record.model import Run

THROUGHPUT = "steps per second"
_MOST_POINTS, _LEAST_POINTS, _MOST_IN_A_PAGE = 4000, 100, 500_000
Line = list[tuple[int, float]]


def lines_of(runs: Sequence[Run]) -> dict[str, list[Line]]:
    """By metric, one for each run. A resumed run lies on the first."""
    pairs = [aligned_points(runs[0], run) for run in runs[1:]]
    curves = [pairs[0][0] if pairs else training_of(runs[0]).points, *(points for _, points in pairs)]
    metrics = [_metrics_of(run, points) for run, points in zip(runs, curves, strict=True)]
    names = sorted(dict.fromkeys(name for own in metrics for name in own), key=_order)
    most = max(_LEAST_POINTS, min(_MOST_POINTS, _MOST_IN_A_PAGE // sum(map(len, metrics))))
    return {name: [list(_thinned(own[name], most)) if name in own else [] for own in metrics] for name in names}


def _order(name: str) -> tuple[bool, bool, bool]:
    return name != "loss", not is_evaluation(name), name != THROUGHPUT


def _metrics_of(run: Run, points: Points) -> Mapping[str, Series]:
    training = training_of(run)
    shift = points.steps[0] - training.points.steps[0] if points else 0
    others = {
        name: Series([step + shift for step in one.steps], one.values) if shift else one
        for name, one in training.metrics.items()
    }
    return {**others, "loss": Series(points.steps, points.values), THROUGHPUT: throughput(points)}


def throughput(points: Points) -> Series:
    """By the log's own times, else by when its lines arrived."""
    if seconds := points.column("seconds"):
        return Series(points.steps, [1 / one if one else math.nan for one in seconds])
    steps, rates, since = [], [], None
    for step, time in zip(points.steps, points.column("time") or (), strict=False):
        if since and time - since[1] > 0.1:
            steps.append(step)
            rates.append((step - since[0]) / (time - since[1]))
        if math.isfinite(time) and (not since or steps[-1:] == [step]):
            since = step, time
    return Series(steps, rates)


def _thinned(series: Series, most: int) -> Iterator[tuple[int, float]]:
    """Each stretch keeps its lowest and its highest point, so that a spike stays."""
    size = math.ceil(2 * len(series.steps) / most) if len(series.steps) > most else 1
    for start in range(0, len(series.steps), size):
        values = series.values[start : start + size]
        if finite := [value for value in values if abs(value) < 1e300]:
            places = sorted({values.index(min(finite)), values.index(max(finite))})
            yield from ((series.steps[start + place], values[place]) for place in places)
