"""Comparing two loss curves."""

from __future__ import annotations

import math
import operator
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, count, repeat

from repro.analysis.verdict import Coverage, Difference, Outcome, Part, Verdict, What
from repro.metrics.points import Point, Points, digits_shown, step_count

# The most that a step's loss may differ on another stack: an absolute part, and a share of the golden loss.
Tolerance = tuple[float, float]
EXACT, FLOAT32_TOLERANCE, MIXED_PRECISION_TOLERANCE = (0.0, 0.0), (0.001, 0.005), (0.03, 0.15)


def compare_curves(a: Sequence[Point], b: Sequence[Point], tolerance: Tolerance = EXACT) -> Verdict:
    if not a or not b:
        which = "the first" if b else "the second" if a else "either"
        return Verdict(Outcome.NO_LOSSES, reason=f"no losses were found in {which} run")
    a, b = Points.of(a), Points.of(b)
    steps, digits = min(step_count(a), step_count(b)), max(digits_shown(a), digits_shown(b))
    if broken := not_finite_in(a) or not_finite_in(b):
        return Verdict(Outcome.NAN, difference=broken, steps=steps, digits=digits)
    gaps = array("d", map(abs, map(operator.sub, a.values, b.values)))
    allowed = (tolerance[0] + tolerance[1] * abs(value) for value in a.values) if any(tolerance) else repeat(0)
    index = _first(map(operator.gt, gaps, allowed))
    difference = None
    if index is not None and not _is_reordered(a, b):
        x, y = a[index], b[index]
        difference = Difference(What.CURVE, x.step, label=x.label, values=(x.loss, y.loss), largest=max(gaps))
    elif len(a) != len(b):
        lengths = str(step_count(a)), str(step_count(b))
        difference = Difference(What.LENGTH, max(a, b, key=len)[len(gaps)].step, values=lengths)
    if difference:
        return Verdict(Outcome.DIFFERS, difference=difference, steps=steps, digits=digits)
    outcome = Outcome.CLOSE if index is None and max(gaps) else Outcome.IDENTICAL
    return Verdict(outcome, coverage=Coverage.of(Part.LOSS), steps=steps, digits=digits, largest=max(gaps))


def not_finite_in(points: Points) -> Difference | None:
    at = _first(map(operator.not_, map(math.isfinite, points.values)))
    if at is None:
        return None
    return Difference(What.NOT_FINITE, points[at].step, label=points[at].label, values=(repr(points.values[at]), ""))


def _first(answers: Iterable[bool]) -> int | None:
    return next(compress(count(), answers), None)


def _is_reordered(a: Points, b: Points) -> bool:
    """Ranks that buffer their output print their whole curves one after another, in any order."""
    return bool(a[0].label) and Counter(a.values) == Counter(b.values)


def tolerance_on(device: str | None) -> Tolerance:
    return FLOAT32_TOLERANCE if device == "cpu" else MIXED_PRECISION_TOLERANCE
