"""Laying a resumed run on another one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from repro.record.curves import Comparison, compare_curves
from repro.record.global_steps import earlier_steps, resumed_from
from repro.record.metrics import Point
from repro.record.model import Record
from repro.record.probed import steps_in


def has_resumed(record: Record, other: Record) -> bool:
    """Whether it started at a later step than the other, or was asked to resume from something else."""
    own, others = earlier_steps(record), earlier_steps(other)
    return own > others if own or others else bool(set(resumed_from(record)) - set(resumed_from(other)))


def laid_on(base: Sequence[Point], points: Sequence[Point], is_resumed: bool) -> list[Point]:
    """With the base's step numbers, where its own start again: by the log's labels, or by equal losses."""
    if not base or not points or points[0].step > base[0].step:
        return list(points)
    if points[0].label.startswith("epoch"):
        start = next((one for one in base if one.label == points[0].label), None)
    else:
        start = _same_losses(base, points) if is_resumed else None
    shift = start.step - points[0].step if start else 0
    return [point._replace(step=point.step + shift) for point in points]


def _same_losses(base: Sequence[Point], points: Sequence[Point]) -> Point | None:
    """Where the base has the first of them."""
    wanted = [point.loss for point in points[:3]]
    for index, point in enumerate(base):
        if point.loss == wanted[0] and all(a.loss == b for a, b in zip(base[index : index + 3], wanted, strict=False)):
            return point
    return None


def compare_shared(a: Sequence[Point], b: Sequence[Point]) -> Comparison:
    """Over the steps that both have."""
    shared = {point.step for point in a} & {point.step for point in b}
    if not shared:
        told = f"the runs share no step: one has {a[0].step} to {a[-1].step}, and the other {b[0].step} to {b[-1].step}"
        return Comparison("no-losses", told)
    a, b = ([point for point in side if point.step in shared] for side in (a, b))
    found = compare_curves(a, b)
    return found._replace(message=f"{found.message} (steps {min(shared)} to {max(shared)}, which both runs have)")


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
