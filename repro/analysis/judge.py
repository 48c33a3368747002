"""The one judge of whether two runs trained alike. It reads their records, and nothing else."""

from __future__ import annotations

import re
from dataclasses import replace

from repro.analysis.alignment import aligned_points, compare_shared, is_either_resumed, steps_ahead
from repro.analysis.curves import compare_curves
from repro.analysis.exact import OF_THE_PROBE, Span, compare_steps
from repro.analysis.results import Reach, compare_results
from repro.analysis.saved_files import compare_saved
from repro.analysis.tolerance import compare_values, has_values
from repro.analysis.verdict import Coverage, Difference, Outcome, Part, Verdict, What
from repro.messages import counted
from repro.metrics.extraction import before_the_cut, from_log, source_of, training_of
from repro.metrics.points import Points, first_steps, step_count
from repro.record.model import Run
from repro.record.streams import has_fingerprints, ranks_of, step_count_of
from repro.record.sweeps import training_in


def judge(a: Run, b: Run, rtol: float | None = None, span: Span | None = None) -> Verdict:
    """`a` is the reference. A test of resuming gives the `span`, since it knows where the second run began."""
    counts = [len(run.summary["trainings"] or ()) for run in (a, b)]
    if span is None and all(counts) and not (_has_a_gap(a) or _has_a_gap(b)):
        verdict, span = _of_sweeps(a, b, counts, rtol), Span(may_end=_may_end(a, b))
    else:
        span = span or _span_of(a, b)
        verdict = _of_the_training(a, b, span, rtol)
    if verdict.outcome is Outcome.CLOSE:
        rest = Coverage.without("rounding may change them", Part.METRICS, Part.SAVED_FILES)
        return replace(verdict, coverage=verdict.coverage | rest)
    if verdict.agrees or verdict.outcome is Outcome.NO_LOSSES:
        return with_what_they_left(verdict, a, b, span.ahead)
    return verdict


def _may_end(a: Run, b: Run) -> tuple[bool, bool]:
    """A reference that failed is compared as far as it went."""
    first, second = (any(node.was_cut for node in run.nodes) for run in (a, b))
    return first or a.summary["status"] == "failed", second


def _span_of(a: Run, b: Run) -> Span:
    ahead = steps_ahead(a.first, b.first)
    return Span(ahead, (True, True) if ahead else _may_end(a, b))


def _of_sweeps(a: Run, b: Run, counts: list[int], rtol: float | None) -> Verdict:
    """Compare each training with the one of its number. Those that ran side by side may have begun in any order."""
    if a.first.summary.get("overlapped") and has_fingerprints(a.first) and has_fingerprints(b.first):
        return replace(compare_steps(a, b, Span(may_end=_may_end(a, b))), trainings=min(counts))
    numbers = range(1, min(counts) + 1)
    pairs = [(training_in(a, number), training_in(b, number)) for number in numbers]
    found = [_of_the_training(x, y, _span_of(x, y), rtol) for x, y in pairs]
    for number, one in zip(numbers, found, strict=True):
        if one.disagrees:
            return replace(one, training=number)
    if counts[0] != counts[1] and not _may_end(a, b)[counts[0] > counts[1]]:
        return Verdict(Outcome.DIFFERS, difference=Difference(What.TRAININGS, values=(str(counts[0]), str(counts[1]))))
    if not (agreeing := [one for one in found if one.agrees]):
        return found[0]
    coverage = Coverage()
    for one in agreeing:
        coverage |= one.coverage
    weakest = next((one for one in agreeing if one.outcome is Outcome.CLOSE), agreeing[0])
    return replace(weakest, coverage=coverage, steps=sum(one.steps for one in agreeing), trainings=len(agreeing))


def _of_the_training(a: Run, b: Run, span: Span, rtol: float | None) -> Verdict:
    if not (has_fingerprints(a.first) and has_fingerprints(b.first)):
        unseen = next(run.first.probe for run in (a, b) if not has_fingerprints(run.first))
        why = "the probe was at `light`" if unseen.level == "light" else f"the probe {unseen.seen}"
        return _by_the_curves(a, b, span, why)
    are_off = [any(node.probe.off for node in run.nodes) for run in (a, b)]
    exact = compare_steps(a, b, span._replace(may_end=(span.may_end[0] or are_off[0], span.may_end[1] or are_off[1])))
    if any(are_off) and not exact.disagrees:
        off = next(node.probe for run in (a, b) for node in run.nodes if node.probe.off)
        steps = counted(exact.steps, "step")
        return _by_the_curves(a, b, span, f"equal for {steps}, and then the probe {off.seen}")
    is_exact = all(run.first.summary.get("is_judged_exactly") for run in (a, b))
    if has_values(a) and has_values(b) and not span.ahead and exact.outcome is not Outcome.NAN:
        return _located(exact, a, b) if is_exact else _within_a_tolerance(exact, compare_values(a, b, rtol), a, b, span)
    return exact


def _located(exact: Verdict, a: Run, b: Run) -> Verdict:
    """Name the first module whose output differs, where the runs have noted those."""
    found = exact.difference
    if not found or found.what not in (What.LOSS, What.GRADIENT):
        return exact
    values = compare_values(a, b, 0)
    if values.difference and values.difference.what is What.ACTIVATION and values.step == found.step:
        difference = found._replace(what=What.ACTIVATION, names=values.difference.names)
        return replace(exact, difference=difference, modules=values.modules)
    return exact


def _within_a_tolerance(exact: Verdict, values: Verdict, a: Run, b: Run, span: Span) -> Verdict:
    """Only the first steps have values. Where those are the same bit for bit, a later difference is not rounding."""
    if exact.agrees:
        return replace(exact, errors=values.errors, modules=values.modules)
    if not values.agrees:
        return values if values.disagrees else replace(values, difference=_of_a_step(exact))
    lengths = step_count_of(a.first), step_count_of(b.first)
    if lengths[0] != lengths[1] and not span.may_end[lengths[0] > lengths[1]]:
        difference = Difference(What.LENGTH, min(lengths) + 1, values=(str(lengths[0]), str(lengths[1])))
        return replace(values, outcome=Outcome.DIFFERS, difference=difference)
    if (exact.step or 0) > _steps_with_values(a):
        return exact
    return replace(values, rounding=_of_a_step(exact))


def _of_a_step(exact: Verdict) -> Difference | None:
    return exact.difference if exact.step else None


def _steps_with_values(run: Run) -> int:
    steps = enumerate(ranks_of(run)[0].steps())
    return next((count for count, step in steps if not step.values), step_count_of(run.first))


def _has_a_gap(run: Run) -> bool:
    return any(node.log_cut and source_of(node) == "log" for node in run.nodes)


def _by_the_curves(a: Run, b: Run, span: Span, why: str) -> Verdict:
    """`why` is the reason that the probe is no evidence."""
    before, after = _curves_of(a, b)
    limits = [limit for run in (a, b) if (limit := run.first.step_limit)]
    is_whole = not (_has_a_gap(a) or _has_a_gap(b)) or bool(
        limits and min(map(step_count, (before, after))) >= min(limits)
    )
    if not (before and after):
        return _without_losses(a, b, bool(before), bool(after)) if is_whole else _with_a_gap(0)
    if before[0].step != after[0].step and (span.ahead or is_either_resumed(a, b, before, after)):
        verdict = compare_shared(before, after)
    else:
        may_end = span.may_end if is_whole else (True, True)
        verdict = compare_curves(*_as_far_as_both_go(before, after, may_end, min(limits, default=None)))
    if verdict.agrees and not is_whole:
        return _with_a_gap(verdict.steps)
    coverage = verdict.coverage | Coverage.without(why, *OF_THE_PROBE)
    return replace(verdict, coverage=coverage, evidence=source_of(a.first))


def _curves_of(a: Run, b: Run) -> tuple[Points, Points]:
    """Both are from one source. A record of format 1 may have a whole sweep as one curve."""
    if _has_a_gap(a) or _has_a_gap(b):
        none = Points.of([])
        return (
            (none, none) if a.first.training or b.first.training else (before_the_cut(a.first), before_the_cut(b.first))
        )
    if a.summary["trainings"] or b.summary["trainings"] or source_of(a.first) != source_of(b.first):
        return from_log(a.first), from_log(b.first)
    return aligned_points(a, b)


def _as_far_as_both_go(a: Points, b: Points, may_end: tuple[bool, bool], limit: int | None) -> tuple[Points, Points]:
    a, b = first_steps(a, limit), first_steps(b, limit)
    if len(a) == len(b) or not may_end[len(a) > len(b)]:
        return a, b
    shared = min(step_count(a), step_count(b))
    # A stop may come before each rank has printed the step.
    if shared > 1 and len(first_steps(a, shared)) != len(first_steps(b, shared)):
        shared -= 1
    return first_steps(a, shared), first_steps(b, shared)


def _with_a_gap(steps: int) -> Verdict:
    agreeing = f"the first {steps} steps agree, and " if steps else ""
    return Verdict(Outcome.INCOMPARABLE, reason=f"{agreeing}a stored log is cut", steps=steps)


def _without_losses(a: Run, b: Run, has_first: bool, has_second: bool) -> Verdict:
    which, run = ("the second", b) if has_first else ("the first", a) if has_second else ("either", a)
    return Verdict(Outcome.NO_LOSSES, reason=why_no_losses(run, f"{which} run"), steps=int(has_first or has_second))


def why_no_losses(run: Run, name: str) -> str:
    if re.search(rb"(?i)resum|load(ed|ing) .{0,40}checkpoint", run.first.log_tail(1 << 20)[1]):
        return f"no loss is shown by {name}: it seems to have resumed, and trained nothing"
    return f"no losses were found in {name}; if its log shows them, give --pattern"


def with_what_they_left(verdict: Verdict, a: Run, b: Run, ahead: int = 0) -> Verdict:
    """Add the logged results and the saved files to a verdict on the steps."""
    trainings = training_of(a), training_of(b)
    points = trainings[0].points
    ranks = max(len(ranks_of(a)), -(-len(points) // max(1, step_count(points))), len(a.nodes))
    is_cut = any(node.was_cut for run in (a, b) for node in run.nodes) or a.summary["status"] == "failed"
    reach = Reach(is_cut, bool(ahead or verdict.span), ranks)
    # The resumed run comes second.
    if ahead < 0:
        a, b, trainings = b, a, trainings[::-1]
    results, files = compare_results((a, b), trainings, reach), compare_saved(a, b, reach, abs(ahead))
    if difference := results.difference or files.difference:
        evidence = "log" if results.difference else "files"
        return replace(verdict, outcome=Outcome.DIFFERS, difference=difference, evidence=evidence, reason="")
    coverage = verdict.coverage | results.coverage | files.coverage
    verdict = replace(verdict, coverage=coverage, results=results.count, files=files.count)
    if verdict.outcome is Outcome.NO_LOSSES and files.count and not verdict.steps:
        coverage |= Coverage.without("the log shows no loss, and the probe no step", Part.LOSS, *OF_THE_PROBE)
        return replace(verdict, outcome=Outcome.IDENTICAL, evidence="files", coverage=coverage, reason="")
    if verdict.agrees and verdict.steps < 2 and not (verdict.ranks or files.count):
        reason = (
            "one logged step agrees, which is too little to judge by; let the trainer log more, or save its weights"
        )
        return replace(verdict, outcome=Outcome.NO_LOSSES, reason=reason)
    return verdict.with_remarks(*results.remarks) if verdict.agrees else replace(verdict, steps=0)
