"""`repro run --smoke TARGET`: a few steps of any trainer, and what they show."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from itertools import pairwise

from repro.metrics.extraction import points_in
from repro.metrics.points import Point, step_count
from repro.record.probed import main_stream, steps_in, streams_of, told
from repro.targets.target import Target
from repro.verify.trials import Measured, Trial, measure, without_losses


def smoke_test(target: Target, trial: Trial) -> tuple[int, list[str]]:
    """The exit status, and the verdict's lines."""
    run = measure(target, trial, 1)
    stream, points = main_stream(run.record), points_in(run.record) or list(run.curve.points)
    broken = next((point for point in points if point.value - point.value != 0), None)
    if run.fault or broken:
        cause = (
            run.fault.message.replace("run 1", "the run")
            if run.fault
            else f"the loss is not finite at step {broken and broken.step}"
        )
        status = 2 if run.fault and run.fault.verdict == "no-losses" else run.record.summary["exit_status"] or 1
        return status, [f"smoke run failed: {cause}"]
    if not stream and not points:
        probe = f"; the probe {told(run.record.probe)}" if run.record.probe else ""
        cause = without_losses(run, trial, 1).message.replace("run 1", "the run").partition(";")[0]
        return 2, [f"smoke run not judged: {cause}{probe}"]
    steps = stream["steps"] if stream else step_count(points)
    source = f"{len(streams_of(run.record))} process(es), seen by the probe" if stream else "as the log shows"
    return 0, [f"smoke run passed: {steps} step(s), {source}", *_figures(run, points)]


def _figures(run: Measured, points: list[Point]) -> Iterator[str]:
    if points:
        is_flat = len(points) > 1 and len({point.value for point in points}) == 1
        yield f"loss         {points[0].value:.6g} -> {points[-1].value:.6g}" + ", which never changed" * is_flat
    # The first step also holds the start-up.
    times = [
        (b.time - a.time) / (b.step - a.step) for a, b in pairwise(points) if a.time and b.time and b.step > a.step
    ]
    if times:
        yield f"step time    {statistics.median(times):.3g} s, the median after the first step"
    steps = [step for stream in streams_of(run.record) for step in steps_in(run.record, stream)]
    host = max([run.peak_memory, *(step.get("memory") or 0 for step in steps)])
    device = max((step.get("device_memory") or 0 for step in steps), default=0)
    yield f"peak memory  {host >> 20:,} MiB in the largest process" + f", {device >> 20:,} MiB on a device" * bool(
        device
    )
