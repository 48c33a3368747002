"""How two recorded runs trained: by the probe where both have its fingerprints, else by their losses."""

from __future__ import annotations

from bisect import bisect_left

from repro.analysis.alignment import compare_shared, has_resumed, laid_on, steps_with_its_weights
from repro.analysis.curves import Comparison, compare_curves
from repro.analysis.exact import compare_streams
from repro.analysis.tolerance import compare_values, has_values
from repro.metrics.extraction import before_the_cut, from_log, points_of, source_of
from repro.metrics.logs.renumbering import earlier_steps
from repro.metrics.points import Points, first_steps, step_count
from repro.record.model import Record, Run
from repro.record.probed import has_fingerprints, main_stream, streams_of
from repro.record.sweeps import training_in


def compare_training(a: Run, b: Run, is_first_cut: bool = False, rtol: float | None = None) -> Comparison:
    counts = [len(run.summary["trainings"] or ()) for run in (a, b)]
    if _has_a_gap(a) or _has_a_gap(b):
        return _with_a_gap(a, b, is_first_cut)
    if any(counts):
        return _of_sweeps(a, b, counts, is_first_cut, rtol)
    ahead = _steps_ahead(a.first, b.first)
    before, after = aligned_points(a, b)
    if before and after and before[0].step != after[0].step and (ahead or _is_either_resumed(a, b, before, after)):
        curves = compare_shared(before, after)
    else:
        curves = compare_curves(before, first_steps(after, step_count(before)) if is_first_cut else after)
    most = min((stream["steps"] for stream in streams_of(a.first)), default=None) if is_first_cut else None
    probed = compare_streams(a.first, b.first, most, ahead)
    if probed and probed.verdict == "differs" and not ahead and has_values(a) and has_values(b):
        return _within_tolerance(compare_values(a, b, rtol), probed)
    # The log may also show a trainer that the probe did not see.
    if probed and not (probed.agrees and curves.verdict == "differs" and not ahead):
        return probed
    return curves._replace(evidence=source_of(a.first))


def _has_a_gap(run: Run) -> bool:
    return any(node.log_cut and source_of(node) == "log" for node in run.nodes)


def _with_a_gap(a: Run, b: Run, is_first_cut: bool) -> Comparison:
    """Where a log has lost its middle, only the probe can tell that two runs agree."""
    most = min((stream["steps"] for stream in streams_of(a.first)), default=None) if is_first_cut else None
    if probed := compare_streams(a.first, b.first, most, _steps_ahead(a.first, b.first)):
        return probed
    before, after = before_the_cut(a.first), before_the_cut(b.first)
    shared = min(len(before), len(after))
    if not shared or a.first.training or b.first.training or before[0].step != after[0].step:
        return Comparison("incomparable", "the curves cannot be compared, since a stored log is cut")
    curves = compare_curves(before[:shared], after[:shared])
    if not curves.agrees:
        return curves
    told = f"the first {curves.steps} steps agree; the rest cannot be compared, since a stored log is cut"
    return curves._replace(verdict="incomparable", message=told)


def _of_sweeps(a: Run, b: Run, counts: list[int], is_first_cut: bool, rtol: float | None) -> Comparison:
    """Each training with the one of its number. A record of format 1 may have them all as one curve."""
    if not all(counts):
        before, after = (from_log(run.first) for run in (a, b))
        return compare_curves(before, first_steps(after, step_count(before)) if is_first_cut else after)
    numbers = range(1, min(counts) + 1)
    found = [compare_training(training_in(a, n), training_in(b, n), is_first_cut, rtol) for n in numbers]
    for number, one in zip(numbers, found, strict=True):
        if one.verdict in ("differs", "nan"):
            return one._replace(message=f"in training {number}, {one.message}")
    if counts[0] != counts[1] and not is_first_cut:
        return Comparison("differs", f"the runs have {counts[0]} and {counts[1]} trainings, and agree until then")
    agreeing = [one for one in found if one.agrees] or found
    steps = sum(one.steps for one in agreeing)
    return agreeing[0]._replace(
        message=f"{agreeing[0].message}, and so for {len(agreeing) - 1} more training(s)", steps=steps
    )


def _within_tolerance(values: Comparison, exact: Comparison) -> Comparison:
    """Only the first steps have values. Where those are the same bit for bit, a later difference is not rounding."""
    if values.verdict == "differs":
        return values
    if values.agrees and (exact.step or 0) <= values.steps and exact.first_difference:
        return values._replace(message=f"{values.message}; bit for bit, {exact.message}")
    return exact if values.agrees else exact._replace(message=f"{exact.message}; {values.message}")


def aligned_points(a: Run, b: Run) -> tuple[Points, Points]:
    before, after = points_of(a), points_of(b)
    after = laid_on(before, after, has_resumed(b.first, a.first))
    return laid_on(after, before, has_resumed(a.first, b.first)), after


def _is_either_resumed(a: Run, b: Run, before: Points, after: Points) -> bool:
    """A log that starts after the other's second step has not merely another interval."""
    earlier, later = sorted((before, after), key=lambda points: points[0].step)
    is_late = earlier.steps[0] < earlier.steps[max(0, bisect_left(earlier.steps, later.steps[0]) - 1)]
    return is_late or has_resumed(a.first, b.first) or has_resumed(b.first, a.first)


def _steps_ahead(a: Record, b: Record) -> int:
    """How many more steps the second run had behind it at its start. The weights tell best."""
    counted = earlier_steps(b) - earlier_steps(a)
    left, right = main_stream(a), main_stream(b)
    if not (left and right and has_fingerprints(a) and has_fingerprints(b)):
        return counted
    found = [*steps_with_its_weights(a, left, b, right), *(-n for n in steps_with_its_weights(b, right, a, left))]
    return min(found, key=lambda steps: abs(steps - counted), default=counted)
