"""Holding a run to a golden curve."""

from __future__ import annotations

from dataclasses import replace

from repro.analysis.curves import Curve, compare_with_golden
from repro.metrics.extraction import source_of
from repro.metrics.points import first_steps
from repro.verify.repeating import Verification
from repro.verify.session import Session
from repro.verify.trials import Trial, TrialRun


def curve_to_save(run: TrialRun, trial: Trial) -> Curve:
    return run.curve._replace(source="log" if trial.names_its_curve else source_of(run.record))


def verify_against(session: Session, golden: Curve) -> Verification:
    run, trial = session.first, session.trial
    if fault := run.fault or (None if run.curve.points else run.without_losses()):
        return Verification(fault, [run])
    golden, stack = golden._replace(points=first_steps(golden.points, trial.steps)), run.curve.stack
    names = [name for name in {**golden.stack, **stack} if golden.stack.get(name) != stack.get(name)]
    notes = [f"{name} was {golden.stack.get(name)}, and is {stack.get(name)}" for name in names]
    return Verification(
        replace(compare_with_golden(run.curve, golden), evidence=trial.source_of(run.record)), [run], notes
    )
