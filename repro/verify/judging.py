"""Whether two test runs trained alike, by the best evidence that they left."""

from __future__ import annotations

from repro.analysis.curves import Comparison, compare_curves
from repro.analysis.exact import compare_streams
from repro.analysis.logs import compare_numbers
from repro.analysis.weights import compare_weights
from repro.metrics.points import first_steps, step_count
from repro.verify.trials import Measured, Trial, without_losses


def judge(a: Measured, b: Measured, trial: Trial) -> Comparison:
    curves = compare_curves(a.curve.points, b.curve.points)._replace(evidence=trial.source_of(a.record))
    if trial.names_its_curve:
        return curves if b.curve.points else without_losses(b, trial, 2)
    # After a signal, the runs end at steps that vary.
    steps = _shared_steps(a, b) if _was_signalled(a) or _was_signalled(b) else None
    if probed := compare_streams(a.record, b.record, steps):
        return _beside_the_log(probed, a, b, curves.evidence) if probed.agrees else probed
    if a.curve.points and not b.curve.points:
        return without_losses(b, trial, 2)
    if curves.verdict in ("differs", "nan"):
        return curves
    return _by_numbers_and_files(a, b, curves, trial)


def _was_signalled(run: Measured) -> bool:
    return run.record.summary["status"] == "stopped" and not run.record.probe.get("stopped")


def _shared_steps(a: Measured, b: Measured) -> int | None:
    return min((stream["steps"] for run in (a, b) for stream in run.record.probe.get("streams", ())), default=None)


def _beside_the_log(probed: Comparison, a: Measured, b: Measured, source: str) -> Comparison:
    """A second trainer of the run may be one that the probe cannot see."""
    shared = min(step_count(a.curve.points), step_count(b.curve.points))
    curves = compare_curves(first_steps(a.curve.points, shared), first_steps(b.curve.points, shared))
    if curves.verdict != "differs":
        return probed
    return curves._replace(message=f"{curves.message}, though all that the probe saw is identical", evidence=source)


def _by_numbers_and_files(a: Measured, b: Measured, curves: Comparison, trial: Trial) -> Comparison:
    is_cut = "stopped" in (a.record.summary["status"], b.record.summary["status"])
    last_step = a.curve.points[-1].step if is_cut and a.curve.points else None
    numbers, logged = compare_numbers(a.record, b.record, last_step)
    if logged:
        place = "" if logged.step is None else f" at step {logged.step}"
        told = f"the logs differ first{place}, in `{logged.name}`: {logged.a} against {logged.b}"
        gap = abs(float(logged.a) - float(logged.b))
        return Comparison("differs", told, curves.steps, curves.digits, logged.step, logged.a, logged.b, gap)
    files, name = compare_weights(a.folder, b.folder) if a.folder and b.folder and not is_cut else (0, None)
    if name:
        told = f"the saved weights differ, first in {name}, though the logs agree"
        return Comparison("differs", told, curves.steps, curves.digits, evidence="files")
    if not curves.agrees and not files:
        return without_losses(a, trial, 1)
    if not curves.agrees:
        return Comparison(
            "identical", f"identical in {files} saved weight file(s); the log shows no loss", evidence="files"
        )
    if curves.steps < 2 and not files:
        told = "one logged step agrees, which is too little to judge by; let the trainer log more, or save its weights"
        return curves._replace(verdict="no-losses", message=told)
    return curves._replace(message=f"{curves.message}, in {numbers} logged number(s) and {files} saved weight file(s)")
