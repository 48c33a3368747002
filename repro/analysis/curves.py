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
from typing import Any, NamedTuple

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


class Comparison(NamedTuple):
    # identical, close (within a tolerance), differs, nan; or where it cannot judge, a word for why.
    verdict: str
    message: str
    steps: int = 0
    digits: int = 0
    # Of the first step that differs.
    step: int | None = None
    a: str | None = None
    b: str | None = None
    difference: float | None = None
    # What was compared: probe, events, log or files.
    evidence: str = "log"
    # From the probe: `rank`, `what` and `name`.
    first_difference: Mapping[str, Any] | None = None
    # Of a comparison within a tolerance. The largest `error` of each kind, with its `tolerance`, `step` and `name`.
    errors: Mapping[str, Mapping[str, Any]] | None = None
    # Each module's `name`, `error`, `gradient_error` and `tolerance`, in the order in which they return.
    modules: Sequence[Mapping[str, Any]] | None = None

    @property
    def agrees(self) -> bool:
        return self.verdict in ("identical", "close")


def _named(point: Point) -> str:
    return f"step {point.step}" + (f" ({point.label})" if point.label else "")


def compare_curves(a: Sequence[Point], b: Sequence[Point], tolerance: Tolerance = EXACT) -> Comparison:
    if not a or not b:
        return Comparison(
            "no-losses", f"no losses were found in {'the first' if b else 'the second' if a else 'either'} run"
        )
    a, b = Points.of(a), Points.of(b)
    sizes = min(step_count(a), step_count(b)), max(digits_shown(a), digits_shown(b))
    for side in (a, b):
        if (at := _first(map(operator.not_, map(math.isfinite, side.values)))) is not None:
            name = "NaN" if math.isnan(side.values[at]) else "infinite"
            return Comparison("nan", f"the loss is {name} at {_named(side[at])}", *sizes, side[at].step)
    gaps = array("d", map(abs, map(operator.sub, a.values, b.values)))
    allowed = (tolerance[0] + tolerance[1] * abs(value) for value in a.values) if any(tolerance) else repeat(0)
    index = _first(map(operator.gt, gaps, allowed))
    if index is not None and not _is_reordered(a, b):
        x, y, gap = a[index], b[index], gaps[index]
        share = f" ({gap / abs(x.value):.2%})" if x.value and gap / abs(x.value) >= 5e-5 else ""
        message = f"the curves differ first at {_named(x)}: {x.loss} against {y.loss}, by {gap:.3g}{share}"
        return Comparison("differs", f"{message}; the most is {max(gaps):.3g}", *sizes, x.step, x.loss, y.loss, gap)
    if len(a) != len(b):
        message = f"the curves differ in length: {step_count(a)} against {step_count(b)} steps, and agree until then"
        return Comparison("differs", message, *sizes, max(a, b, key=len)[len(gaps)].step)
    if index is None and max(gaps):
        return Comparison("close", f"within the tolerance over {sizes[0]} steps; the most is {max(gaps):.3g}", *sizes)
    return Comparison(
        "identical", f"identical over {sizes[0]} steps, to the {sizes[1]} digits that the log shows", *sizes
    )


def _first(answers: Iterable[bool]) -> int | None:
    return next(compress(count(), answers), None)


def _is_reordered(a: Sequence[Point], b: Sequence[Point]) -> bool:
    """Ranks that buffer their output print their whole curves one after another, in any order."""
    if " of pass " not in a[0].label:
        return False
    first, second = (Counter((p.label.partition(" of pass ")[0] or p.step, p.loss) for p in side) for side in (a, b))
    return first == second


def tolerance_on(device: str | None) -> Tolerance:
    return FLOAT32_TOLERANCE if device == "cpu" else MIXED_PRECISION_TOLERANCE


def compare_with_golden(curve: Curve, golden: Curve) -> Comparison:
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
