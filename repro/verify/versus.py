"""Telling whether two launches train alike, as with another accumulation, world size, device or number format."""

from __future__ import annotations

from dataclasses import replace

from repro.analysis.curves import Comparison
from repro.analysis.tolerance import compare_values, has_values
from repro.record.model import Run
from repro.record.probed import main_stream, told
from repro.targets.target import Target
from repro.verify.repeating import Verification
from repro.verify.trials import Measured, Trial, measure

DEFAULT_STEPS = 5


def verify_versus(target: Target, other: Target, trial: Trial, rtol: float | None = None) -> Verification:
    steps = trial.steps or DEFAULT_STEPS
    trial = replace(trial, steps=steps).probing(level="modules", detailed_steps=steps)
    runs: list[Measured] = []
    for number, own in enumerate((target, other), 1):
        runs.append(measure(own, trial, number))
        if fault := runs[-1].fault or _unseen(runs[-1], number):
            return Verification.of(fault, runs)
    comparison = compare_values(Run([runs[0].record]), Run([runs[1].record]), rtol)
    lengths = [(main_stream(run.record) or {}).get("steps") for run in runs]
    if comparison.agrees and lengths[0] != lengths[1]:
        told_of_length = f"the launches differ in length: {lengths[0]} against {lengths[1]} steps, and agree until then"
        comparison = comparison._replace(verdict="differs", message=told_of_length, step=comparison.steps + 1)
    return Verification.of(comparison, runs)


def _unseen(run: Measured, number: int) -> Comparison | None:
    if has_values(Run([run.record])):
        return None
    return Comparison(
        "incomparable", f"cannot compare the gradients: in run {number}, the probe {told(run.record.probe)}"
    )
