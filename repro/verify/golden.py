"""Keeping a golden of a training, and holding a run to it."""

from __future__ import annotations

from dataclasses import replace

from repro.analysis.golden import Curve, compare_with_golden, with_steps
from repro.metrics.extraction import points_in, source_of
from repro.metrics.points import first_steps
from repro.record.streams import step_count_of
from repro.verify.repeating import Verification
from repro.verify.session import Session
from repro.verify.trials import Trial


def for_a_golden(trial: Trial, golden: Curve | None = None) -> Trial:
    """The steps of a golden have their samples."""
    has_steps = trial.run_options.probe.is_full and not trial.names_its_curve and (not golden or bool(golden.steps))
    return replace(trial.probing(notes_inputs=has_steps), counts_logged_steps=not golden or golden.source != "probe")


def curve_to_save(found: Verification, trial: Trial) -> Curve:
    run = found.runs[-1]
    if trial.names_its_curve:
        return run.curve
    # A run that the log has stopped goes on for a few steps more, and its last one may be cut.
    most = max(1, min(step_count_of(one.record) for one in found.runs) - run.record.was_cut)
    if run.record.was_cut and run.curve.points:
        most = min(most, max(1, run.curve.points[-1].step))
    return with_steps(run.curve._replace(source=source_of(run.record)), run.run, most)


def verify_against(session: Session, golden: Curve) -> Verification:
    run, trial = session.first, session.trial
    if fault := run.fault or (None if run.curve.points else run.without_losses()):
        return Verification(fault, [run])
    golden, curve = golden._replace(points=first_steps(golden.points, trial.steps)), run.curve
    # A later release may read a loss in a log in which an earlier one found none.
    if golden.source == "probe" and (seen := points_in(run.record)):
        curve = curve._replace(points=first_steps(seen, trial.steps))
    if golden.steps and not trial.names_its_curve:
        is_signalled = run.record.was_cut and not run.record.probe.stopped
        curve = with_steps(curve, run.run, max(1, step_count_of(run.record) - is_signalled))
    if not curve.steps:
        golden = golden._replace(
            stack={name: one for name, one in golden.stack.items() if name in curve.stack or not golden.steps}
        )
    names = [name for name in {**golden.stack, **curve.stack} if golden.stack.get(name) != curve.stack.get(name)]
    notes = [f"{name} was {golden.stack.get(name)}, and is {curve.stack.get(name)}" for name in names]
    verdict = compare_with_golden(curve, golden)
    if verdict.evidence != "probe":
        verdict = replace(verdict, evidence=trial.source_of(run.record))
    return Verification(verdict, [run], notes)
