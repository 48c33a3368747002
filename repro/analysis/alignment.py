"""Laying a resumed run on another one."""

from __future__ import annotations

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

from repro.analysis.curves import Comparison, compare_curves
from repro.metrics.logs.renumbering import earlier_steps, resumed_from
from repro.metrics.points import Point, Points
from repro.record.model import Record
from repro.record.probed import steps_in


def has_resumed(record: Record, other: Record) -> bool:
    """Whether it started at a later step than the other, or was asked to resume from something else."""
    own, others = earlier_steps(record), earlier_steps(other)
    return own > others if own or others else bool(set(resumed_from(record)) - set(resumed_from(other)))


def laid_on(base: Sequence[Point], points: Sequence[Point], is_resumed: bool) -> Points:
    """With the base's step numbers, where its own start again: by the log's labels, or by equal losses."""
    base, points = Points.of(base), Points.of(points)
    if not base or not points or points[0].step > base[0].step:
        return points
    if (label := points[0].label).startswith("epoch"):
        places: Iterator[int] = (at for at, other in enumerate(base.texts("label")) if other == label)
    else:
        places = _same_losses(base, points) if is_resumed else iter(())
    start = next(places, None)
    return points if start is None else points.shifted(base.steps[start] - points.steps[0])


def _same_losses(base: Points, points: Points) -> Iterator[int]:
    """Where the base has the first of them."""
    wanted = points.values[:3]
    for at in (at for at, value in enumerate(base.values) if value == wanted[0]):
        if all(map(operator.eq, base.values[at : at + 3], wanted)):
            yield at


def compare_shared(a: Sequence[Point], b: Sequence[Point]) -> Comparison:
    """Over the steps that both have."""
    a, b = Points.of(a), Points.of(b)
    first, last = max(a.steps[0], b.steps[0]), min(a.steps[-1], b.steps[-1])
    x, y = (side[bisect_left(side.steps, first) : bisect_right(side.steps, last)] for side in (a, b))
    if x.steps != y.steps:
        shared = set(x.steps) & set(y.steps)
        x, y = (side.where(map(shared.__contains__, side.steps)) for side in (x, y))
    if not x:
        told = f"the runs share no step: one has {a[0].step} to {a[-1].step}, and the other {b[0].step} to {b[-1].step}"
        return Comparison("no-losses", told)
    found = compare_curves(x, y)
    return found._replace(message=f"{found.message} (steps {x[0].step} to {x[-1].step}, which both runs have)")


def steps_with_its_weights(
    record: Record, stream: dict[str, Any], resumed: Record, resumed_stream: dict[str, Any]
) -> list[int]:
    """After how many of its steps a run had the weights that the other starts with."""
    first = next(steps_in(resumed, resumed_stream), {})
    # With no optimizer, a step's `parameter` is from before its update.
    wanted = str(first.get("initial", first.get("parameter", ""))).split()
    found = set()
    for step in steps_in(record, stream):
        has_optimizer = bool(step["lr"]) or "initial" in first
        before = step.get("initial") if has_optimizer else step["parameter"]
        if before is not None and before.split() == wanted:
            found.add(step["step"] - 1)
        if has_optimizer and step["parameter"].split()[: len(wanted)] == wanted:
            found.add(step["step"])
    return sorted(found)
