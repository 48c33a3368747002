"""`repro run --smoke TARGET`: a few steps of any trainer, and what they show."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from itertools import pairwise

from repro.analysis.curves import not_finite_in
from repro.analysis.rules.search import Findings, search
from repro.analysis.verdict import Outcome, Verdict
from repro.analysis.wording import message_of
from repro.check.findings import ignored_in
from repro.messages import counted
from repro.metrics.extraction import points_in
from repro.metrics.points import Point, Points, step_count
from repro.record.streams import ranks_of, step_count_of
from repro.targets.target import Target
from repro.verify.session import Needs, Session
from repro.verify.trials import Trial, TrialRun


def smoke_test(target: Target, trial: Trial, is_strict: bool = False) -> tuple[int, list[str]]:
    """Return the exit status, and the verdict's lines."""
    run = Session(target, trial, Needs(faults=trial.run_options.probe.is_full), is_one_run=True).first
    findings = Findings() if run.fault else search(run.run, ignored_in(target.setup.cwd))
    lines = [line for finding in findings.found for line in finding.lines()]
    if findings.fail(is_strict):
        return 1, [f"smoke run failed: {findings.found[0].message}", *lines]
    if fault := why_untrained(run):
        if fault.outcome is Outcome.NO_LOSSES:
            return 2, [f"smoke run not judged: {message_of(fault)}"]
        return run.record.summary["exit_status"] or 1, [f"smoke run failed: {message_of(fault)}"]
    return 0, [f"smoke run passed: {steps_seen(run)}", *_figures(run, losses_of(run)), *lines]


def losses_of(run: TrialRun) -> list[Point]:
    return points_in(run.record) or list(run.curve.points)


def why_untrained(run: TrialRun) -> Verdict | None:
    points = losses_of(run)
    if run.fault:
        return run.fault
    if broken := not_finite_in(Points.of(points)):
        return Verdict(Outcome.NAN, difference=broken)
    if run.record.probe.streams or points:
        return None
    return run.without_losses().with_remarks(f"the probe {run.record.probe.seen}")


def steps_seen(run: TrialRun) -> str:
    if streams := run.record.probe.streams:
        return f"{counted(step_count_of(run.record), 'step')} in {counted(len(streams), 'process')}, seen by the probe"
    return f"{counted(step_count(run.curve.points), 'step')}, as the log shows"


def _figures(run: TrialRun, points: list[Point]) -> Iterator[str]:
    if points:
        is_flat = len(points) > 1 and len({point.value for point in points}) == 1
        yield f"loss         {points[0].value:.6g} -> {points[-1].value:.6g}" + (
            ", which never changed" if is_flat else ""
        )
    # The first step also holds the start-up.
    times = [
        (b.time - a.time) / (b.step - a.step) for a, b in pairwise(points) if a.time and b.time and b.step > a.step
    ]
    if times:
        yield f"step time    {statistics.median(times):.3g} s, the median after the first step"
    states = [state for rank in ranks_of(run.run) for step in rank.steps() for state in step.states]
    host = max([run.peak_memory, *(state.memory for state in states)])
    device = max((state.device_memory or 0 for state in states), default=0)
    on_a_device = f", {device >> 20:,} MiB on a device" if device else ""
    yield f"peak memory  {host >> 20:,} MiB in the largest process{on_a_device}"
