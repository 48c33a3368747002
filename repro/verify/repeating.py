"""Telling whether a target trains alike twice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from repro.analysis.verdict import Outcome, Pair, Verdict, What
from repro.diff.runs import changes
from repro.verify.advice import explained
from repro.verify.causes import find_causes
from repro.verify.session import Session
from repro.verify.trials import TrialRun


class Resumed(NamedTuple):
    checkpoint: str
    step: int | None
    # How it was asked to resume, in words.
    asked: str


class Verification(NamedTuple):
    verdict: Verdict
    runs: Sequence[TrialRun]
    # In words. With no `cause` they are notes.
    causes: Sequence[str] = ()
    # The code of the first cause, where two runs differ.
    cause: str | None = None
    resume: Resumed | None = None

    @property
    def is_about_repeating(self) -> bool:
        """Tell whether a test of resuming has found that the trainer differs from itself."""
        return self.verdict.pair is Pair.UNBROKEN


def verify_repeat(session: Session, second: TrialRun | None = None) -> Verification:
    """`second` is in place of the session's own."""
    first, trial = session.first, session.trial
    if first.fault:
        return Verification(first.fault, [first])
    if (trial.names_its_curve or trial.counts_logged_steps) and not first.curve.points:
        return Verification(first.without_losses(), [first])
    second = second or session.second
    verdict = second.fault or trial.judged(first, second)
    if verdict.outcome is Outcome.DIFFERS:
        return session.once("causes", lambda: with_causes(session, (first, second), verdict))
    return Verification(verdict, [first, second])


def with_causes(session: Session, runs: tuple[TrialRun, TrialRun], verdict: Verdict) -> Verification:
    unlike = [" ".join(str(change).split()) for change in changes(runs[0].record, runs[1].record) if not change.minor]
    notes = [f"the two runs were not launched alike: {change}" for change in unlike]
    search = find_causes(session, runs, verdict, not unlike)
    if not search.found:
        return Verification(verdict, runs, [*notes, f"unknown: {search.failure}"], "unknown")
    codes, sentences = zip(*(explained(found, runs[0].record) for found in search.found), strict=True)
    first, source = verdict.difference, search.found[0].source
    if first and first.what is What.LOSS and source in ("python", "numpy", "torch"):
        # The batch and the weights were equal, so the generator's state is the first thing that was not.
        verdict = replace(verdict, difference=first._replace(what=What.RNG, names=[codes[0].removeprefix("unseeded-")]))
    return Verification(verdict, runs, [*sentences, *notes], codes[0])
