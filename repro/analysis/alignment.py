"""Laying a resumed run on another one."""

from __future__ import annotations

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from repro.analysis.curves import compare_curves
from repro.analysis.verdict import Outcome, Verdict
from repro.metrics.extraction import points_of
from repro.metrics.logs.renumbering import earlier_steps, resumed_from
from repro.metrics.points import Point, Points
from repro.record.model import Record, Run
from repro.record.steps import Kind
from repro.record.streams import Rank, has_fingerprints, main_stream


def has_resumed(record: Record, other: Record) -> bool:
    """Whether it started at a later step than the other, or was asked to resume from something else."""
    own, others = earlier_steps(record), earlier_steps(other)
    return own > others if own or others else bool(set(resumed_from(record)) - set(resumed_from(other)))


def laid_on(base: Sequence[Point], points: Sequence[Point], is_resumed: bool) -> Points:
    """With the base's step numbers, where its own start again: by the log's labels, or by equal losses."""
    base, points = Points.of(base), Points.of(points)
    if not base or not points or points[0].step > base[0].step:
        return points
    start = next(_same_losses(base, points), None) if is_resumed else None
    if start is None and (label := points[0].label):
        start = next((at for at, other in enumerate(base.texts("label")) if other == label), None)
    return points if start is None else points.shifted(base.steps[start] - points.steps[0])


def _same_losses(base: Points, points: Points) -> Iterator[int]:
    """Where the base has the first of them."""
    wanted = points.values[:3]
    for at in (at for at, value in enumerate(base.values) if value == wanted[0]):
        if all(map(operator.eq, base.values[at : at + 3], wanted)):
            yield at


def compare_shared(a: Sequence[Point], b: Sequence[Point]) -> Verdict:
    """Over the steps that both have."""
    a, b = Points.of(a), Points.of(b)
    first, last = max(a.steps[0], b.steps[0]), min(a.steps[-1], b.steps[-1])
    x, y = (side[bisect_left(side.steps, first) : bisect_right(side.steps, last)] for side in (a, b))
    if x.steps != y.steps:
        shared = set(x.steps) & set(y.steps)
        x, y = (side.where(map(shared.__contains__, side.steps)) for side in (x, y))
    if not x:
        told = f"the runs share no step: one has {a[0].step} to {a[-1].step}, and the other {b[0].step} to {b[-1].step}"
        return Verdict(Outcome.NO_LOSSES, reason=told, steps=1)
    return replace(compare_curves(x, y), span=(x[0].step, x[-1].step))


def aligned_points(a: Run, b: Run) -> tuple[Points, Points]:
    before, after = points_of(a), points_of(b)
    after = laid_on(before, after, has_resumed(b.first, a.first))
    return laid_on(after, before, has_resumed(a.first, b.first)), after


def is_either_resumed(a: Run, b: Run, before: Points, after: Points) -> bool:
    """A log that starts after the other's second step has not merely another interval."""
    earlier, later = sorted((before, after), key=lambda points: points[0].step)
    is_late = earlier.steps[0] < earlier.steps[max(0, bisect_left(earlier.steps, later.steps[0]) - 1)]
    return is_late or has_resumed(a.first, b.first) or has_resumed(b.first, a.first)


def steps_ahead(a: Record, b: Record) -> int:
    """Return how many more steps the second run had behind it at its start. The weights tell best."""
    counted = earlier_steps(b) - earlier_steps(a)
    left, right = main_stream(a), main_stream(b)
    if not (left and right and has_fingerprints(a) and has_fingerprints(b)):
        return counted
    x, y = Rank(a, left), Rank(b, right)
    if not counted and 0 in steps_with_its_weights(x, y, most=1):
        return 0
    found = [*steps_with_its_weights(x, y), *(-steps for steps in steps_with_its_weights(y, x))]
    return min(found, key=lambda steps: abs(steps - counted), default=counted)


def steps_with_its_weights(rank: Rank, resumed: Rank, most: int | None = None) -> list[int]:
    """Return after how many of its steps a rank had the weights that the other starts with."""
    first = next(resumed.steps(), None)
    # With no optimizer, a step's parameters are from before its update.
    before = Kind.INITIAL if first and first.has_optimizer else Kind.PARAMETER
    if not (wanted := first and first.fingerprints(before)) or not wanted.has_any:
        return []
    found = set()
    for step in islice(rank.steps(), most):
        if (own := step.fingerprints(before)) and own.is_same_as(wanted):
            found.add(step.number - 1)
        if before is Kind.INITIAL and (own := step.fingerprints(Kind.PARAMETER)) and own.is_same_as(wanted):
            found.add(step.number)
    return sorted(found)
