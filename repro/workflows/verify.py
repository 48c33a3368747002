"""Telling whether a target gives the same losses twice, or those of a golden curve."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from repro import messages
from repro.compare.runs import changes
from repro.errors import ReproError
from repro.launch.job import Job
from repro.launch.plans import main_launch
from repro.plan import Launch
from repro.record import extraction
from repro.record.curves import Comparison, Curve, compare_curves, compare_with_golden
from repro.record.failure import first_error
from repro.record.metrics import LossReader, Point, first_steps, step_count
from repro.record.model import Record, Run
from repro.record.recorder import new_id
from repro.record.stack import IN_A_GOLDEN
from repro.record.store import Store
from repro.run.observer import RunOptions
from repro.run.protection.guard import Guard
from repro.run.protection.levels import Scope
from repro.run.signals import Stopped
from repro.workflows.protected_run import run_protected
from repro.workflows.safe_launches import safe_launches
from repro.workflows.step_limit import StepLimit
from repro.workflows.streams import output_to_stderr
from repro.workflows.targets import Target

_FEW_DIGITS = 4


@dataclass(frozen=True)
class Trial:
    """How each run is made and read."""

    run_options: RunOptions
    store: Store
    steps: int | None = None
    in_place: bool = False
    output: Path | None = None
    pattern: str | None = None
    tensorboard: bool = False


class Measured(NamedTuple):
    record: Record
    curve: Curve
    # Why the curve says nothing.
    fault: Comparison | None


class Verification(NamedTuple):
    comparison: Comparison
    runs: list[str]
    causes: list[str]
    curve: Curve
    # The level, or None with --in-place.
    protection: str | None = None


def verify(target: Target, trial: Trial, golden: Curve | None = None) -> Verification:
    LossReader(trial.pattern)
    runs = [measure(target, trial, 1)]
    if not golden and not runs[0].fault:
        runs.append(measure(target, trial, 2))
    first, last = runs[0], runs[-1]
    causes: list[str] = []
    if last.fault:
        comparison = last.fault
    elif golden:
        golden = golden._replace(points=first_steps(golden.points, trial.steps))
        comparison = compare_with_golden(last.curve, golden)
        names = [
            name
            for name in {**golden.stack, **last.curve.stack}
            if golden.stack.get(name) != last.curve.stack.get(name)
        ]
        causes = [f"{name} was {golden.stack.get(name)}, and is {last.curve.stack.get(name)}" for name in names]
    else:
        comparison = compare_curves(first.curve.points, last.curve.points)
        causes = list(_likely_causes(comparison, first, last, trial)) if comparison.verdict == "differs" else []
    if comparison.verdict == "identical" and comparison.digits <= _FEW_DIGITS:
        comparison = comparison._replace(message=f"{comparison.message}; a smaller drift would not show")
    return Verification(
        comparison, [run.record.id for run in runs], causes, last.curve, last.record.summary.get("protection")
    )


def measure(target: Target, trial: Trial, number: int) -> Measured:
    options = replace(trial.run_options, store=trial.store)
    if trial.in_place:
        messages.note(f"repro: run {number}")
        return _measure(target, trial, number, options, None)
    folder, setup = (trial.output or trial.store.outputs()) / new_id(), target.setup
    moves_output = not target.reads_its_output()

    def work(guard: Guard, options: RunOptions) -> Measured:
        with safe_launches(guard, folder, moves_output) as adjust:
            return _measure(target.under(guard), trial, number, options, adjust)

    messages.note(f"repro: run {number}, writing to {folder}")
    scope = Scope(folder, setup.cwd, setup.environ, target.own_folders(), tells_the_level=number == 1)
    return run_protected(work, options, scope)


def _measure(
    target: Target, trial: Trial, number: int, options: RunOptions, adjust: Callable[[Launch], Launch] | None
) -> Measured:
    limit = StepLimit(trial.steps, trial.pattern, trial.tensorboard, adjust, target.setup.environ)
    with output_to_stderr():
        status, observer = target.run(replace(options, adjust=limit.adjust, is_enough=limit.is_enough))
    if observer.was_stopped and not observer.reason:
        raise Stopped(status - 128 if status > 128 else 15)
    if not observer.recorder or not observer.recorder.folder:
        raise ReproError("the losses are read from the run's record, so set REPRO_HOME to a writable folder", 2)
    record = Record(str(observer.recorder.folder))
    points = first_steps(_points(record, trial, limit.jobs), trial.steps)
    return Measured(record, Curve(stack_of(record), points), _fault(record, status, points, trial, number))


def _points(record: Record, trial: Trial, jobs: list[Job]) -> list[Point]:
    if trial.tensorboard:
        return extraction.from_event_files(jobs, record.summary["started"])
    return extraction.points_of(Run([record]), trial.pattern)


def _fault(record: Record, status: int, points: list[Point], trial: Trial, number: int) -> Comparison | None:
    if points and (own := compare_curves(points, points)).verdict == "nan":
        return own
    if status:
        error = first_error(Run([record]))
        said = error.message if error else f"see `repro show {record.id}`"
        if operation := re.search(r"(\S+(?: \S+){0,5}) does not have a deterministic implementation", said):
            name = operation[1].rpartition("Error: ")[2]
            return Comparison(
                "failed", f"the operation {name} has no deterministic form; replace it, or do without --deterministic"
            )
        return Comparison("failed", f"run {number} failed with status {status}: {said}")
    if not record.plan.launches:
        return Comparison(
            "no-losses", f"run {number} launched nothing; --launcher names a launcher that repro does not know"
        )
    if points:
        return None
    if re.search(rb"(?i)resum|load(ed|ing) .{0,40}checkpoint", record.log_tail(1 << 20)[1]) or (
        number > 1 and trial.in_place
    ):
        return Comparison("no-losses", f"run {number} shows no loss: it seems to have resumed, and trained nothing")
    return Comparison("no-losses", f"no losses were found in run {number}; if its log shows them, give --pattern")


def stack_of(record: Record) -> dict[str, str]:
    facts, launch = record.provenance, main_launch(record.plan)
    cards = {kind: facts["hardware"].get(f"{kind} devices") for kind in ("cuda", "npu")}
    device = (launch and launch.device) or next((kind for kind in cards if cards[kind]), "cpu")
    versions = {name: facts["packages"][name] for name in IN_A_GOLDEN if name in facts["packages"]}
    known = {
        "device": device,
        "hardware": cards.get(device) or facts["hardware"].get("cpu"),
        "python": facts["python"].get("version"),
    }
    return {name: str(value) for name, value in {**known, **versions}.items()}


def _likely_causes(comparison: Comparison, first: Measured, second: Measured, trial: Trial) -> Iterator[str]:
    for change in changes(first.record, second.record):
        if not change.minor:
            yield f"the two runs were not launched alike: {' '.join(str(change).split())}"
    a, b = first.curve.points, second.curve.points
    if a[0].step != b[0].step or step_count(a) != step_count(b):
        yield "the runs cover different steps: one may have resumed from the other's checkpoint, or stopped early"
        return
    is_tiny = (comparison.difference or 0) <= 1e-3 * abs(float(comparison.a or 0))
    if trial.run_options.deterministic:
        yield "a seed from the clock or the system, or data that is listed or loaded in a varying order"
        yield "a kernel outside the framework's switches, or a Python that does not get our PYTHONPATH"
    elif is_tiny:
        yield "so small a gap points to the order of sums in a kernel, in threads or across ranks; try --deterministic"
    elif comparison.step == a[0].step:
        yield "the first loss differs, so the initial weights or the data's order have no seed; try --deterministic"
    else:
        yield "the start agrees, so a later choice such as dropout or shuffling has no seed; try --deterministic"
