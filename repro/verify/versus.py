"""Telling whether two launches train alike, as with another accumulation, world size, device or number format."""

from __future__ import annotations

from dataclasses import replace

from repro.analysis.judge import judge
from repro.analysis.tolerance import has_values
from repro.analysis.verdict import Outcome, Verdict
from repro.targets.target import Target
from repro.verify.repeating import Verification
from repro.verify.session import Session
from repro.verify.trials import TrialRun

DEFAULT_STEPS = 5


def verify_versus(session: Session, other: Target, steps: int | None, rtol: float | None = None) -> Verification:
    """The session must have been asked for values."""
    steps = steps or DEFAULT_STEPS
    trial = replace(session.trial, steps=steps, is_judged_exactly=False)
    trial = trial.probing(level="modules", detailed_steps=steps, kept_batches=0, only_launch=None)
    # Another batch size would keep other samples of a loader that is cut.
    first = session.measure(trial, "with whole loaders") if session.first.record.probe.cuts else session.first
    if fault := first.fault or _unseen(first):
        return Verification(fault, [first])
    second = session.measure(trial, "the other launch", other)
    return Verification(second.fault or _unseen(second) or judge(first.run, second.run, rtol), [first, second])


def _unseen(run: TrialRun) -> Verdict | None:
    if has_values(run.run) and not run.record.probe.off:
        return None
    return Verdict(Outcome.INCOMPARABLE, reason=f"in {run.name}, the probe {run.record.probe.seen}")
