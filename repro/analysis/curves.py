"""Comparing two loss curves, and golden curves as plain text with the stack that made them."""

from __future__ import annotations

import math
import operator
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, count, repeat
from pathlib import Path
from typing import NamedTuple

from repro.analysis.verdict import Coverage, Difference, Outcome, Part, Verdict, What
from repro.compat.files import read_limited
from repro.errors import ReproError
from repro.metrics.points import Point, Points, digits_shown, step_count

FORMAT = 1
SIZE_LIMIT_BYTES = 64 << 20
# The most that a step's loss may differ on another stack: an absolute part, and a share of the golden loss.
Tolerance = tuple[float, float]
EXACT, FLOAT32_TOLERANCE, MIXED_PRECISION_TOLERANCE = (0.0, 0.0), (0.001, 0.005), (0.03, 0.15)


class Curve(NamedTuple):
    stack: Mapping[str, str]
    points: Sequence[Point]
    # "probe" where the log showed no loss, so that the steps are the optimizer's.
    source: str = "log"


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


def compare_with_golden(curve: Curve, golden: Curve) -> Verdict:
    is_same_stack = dict(curve.stack) == dict(golden.stack)
    device = "cpu" if {curve.stack.get("device"), golden.stack.get("device")} == {"cpu"} else None
    return compare_curves(golden.points, curve.points, EXACT if is_same_stack else tolerance_on(device))


def write_curve(path: Path, curve: Curve) -> None:
    source = {"source": "probe"} if curve.source == "probe" else {}
    header = [f"# {name}: {value}" for name, value in {"format": FORMAT, **source, **curve.stack}.items()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join([*header, *(f"{point.step} {point.value!r}" for point in curve.points)]) + "\n")
    except OSError as error:
        raise ReproError(f"cannot write {path}: {error.strerror}", 2) from None


def read_curve(path: Path) -> Curve:
    stack, points = {}, []
    for number, line in enumerate(read_limited(path, SIZE_LIMIT_BYTES).decode("utf-8-sig", "replace").splitlines(), 1):
        if header := re.fullmatch(r"\s*#\s*([\w-]+):\s*(.*?)\s*", line):
            stack[header[1].lower()] = header[2]
        elif line.strip() and not line.lstrip().startswith("#"):
            try:
                step, loss = line.split()
                points.append(Point(int(step), repr(float(loss))))
            except ValueError:
                raise ReproError(f"{path}:{number}: a golden curve has a step and a loss on each line", 2) from None
    version = stack.pop("format", None)
    if version != str(FORMAT) or not points:
        cause = (
            f"has format {version}, and this repro reads {FORMAT}; upgrade it"
            if version and points
            else "is not a golden curve"
        )
        raise ReproError(f"{path} {cause}", 2)
    source = stack.pop("source", "log")
    return Curve(stack, points, source)
