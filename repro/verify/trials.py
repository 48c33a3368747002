"""Making one test run of a target, and reading what came of it."""

from __future__ import annotations

import re
import resource
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from repro import messages
from repro.analysis.curves import compare_curves, not_finite_in
from repro.analysis.golden import Curve
from repro.analysis.judge import judge, why_no_losses
from repro.analysis.verdict import Outcome, Verdict
from repro.diagnose.failure import first_error
from repro.errors import ReproError
from repro.isolated.protected_run import run_protected
from repro.isolated.safe_launches import safe_launches
from repro.launch.job import Job
from repro.launch.plans import main_launch
from repro.metrics import extraction
from repro.metrics.points import Points, first_steps, step_count
from repro.plan import Launch
from repro.protection.guard import Guard
from repro.protection.levels import Scope
from repro.provenance.training_packages import IN_A_GOLDEN
from repro.record.model import Record, Run
from repro.record.store import Store, new_id
from repro.record.streams import has_fingerprints, step_count_of
from repro.run.observer import RunOptions
from repro.run.process.signals import Stopped
from repro.run.stdio import output_to_stderr, silence
from repro.run.step_limit import StepLimit
from repro.targets.target import Target
from repro.verify.saved_output import note_the_folder, note_the_saves

T = TypeVar("T")
Adjust = Callable[[Launch], Launch]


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
    # A golden curve has the steps that the log shows.
    counts_logged_steps: bool = False
    # Its record says so, and `repro diff` then judges it as its test did.
    is_judged_exactly: bool = True
    # The trainer's output goes only into the record. It is told the number and the purpose of each run.
    progress: Callable[[int, str], None] | None = None

    @property
    def names_its_curve(self) -> bool:
        return bool(self.pattern or self.tensorboard)

    def probing(self, **changes: Any) -> Trial:
        return replace(self, run_options=replace(self.run_options, probe=self.run_options.probe._replace(**changes)))

    def source_of(self, record: Record) -> str:
        """Return where its losses are read."""
        return "events" if self.tensorboard else "log" if self.pattern else extraction.source_of(record)

    def judged(self, a: TrialRun, b: TrialRun) -> Verdict:
        """Where the user has named the curve, nothing else counts."""
        if not self.names_its_curve:
            return judge(a.run, b.run)
        if not b.curve.points:
            return b.without_losses()
        return replace(compare_curves(a.curve.points, b.curve.points), evidence=self.source_of(a.record))


class TrialRun(NamedTuple):
    # As in "run 2".
    name: str
    record: Record
    curve: Curve
    # Why the run says nothing.
    fault: Verdict | None
    # Of its largest process, in bytes.
    peak_memory: int = 0

    @property
    def run(self) -> Run:
        return Run([self.record])

    def without_losses(self) -> Verdict:
        return Verdict(Outcome.NO_LOSSES, reason=why_no_losses(self.run, self.name))


class Runner:
    """Makes test runs one after another, each of which finds the files of the one before."""

    def __init__(
        self, target: Target, options: RunOptions, number: int, adjust: Adjust | None = None, guard: Guard | None = None
    ) -> None:
        """`number` is that of the first run, or 0 for a run that is the only one."""
        self._target, self._options, self.number, self._adjust, self._guard = target, options, number, adjust, guard

    def run(self, trial: Trial, purpose: str, around: Callable[[Launch, Adjust], Launch] | None = None) -> TrialRun:
        """`around` changes each launch, given the function that makes it safe."""
        details = {**self._options.details, "step_limit": trial.steps, "is_judged_exactly": trial.is_judged_exactly}
        options = replace(self._options, probe=trial.run_options.probe, details=details)
        name = f"run {self.number}" if self.number else "the run"
        if trial.progress:
            trial.progress(self.number, purpose)
        self._options = replace(self._options, store=options.store and options.store.for_the_next_run())
        self.number += 1
        safe = self._adjust or (lambda launch: launch)
        run = _measure(self._target, trial, name, options, (lambda one: around(one, safe)) if around else self._adjust)
        note_the_saves(run.record, self.path_of)
        return run

    def path_of(self, recorded: str) -> str:
        """Return where the runs have a file that a record names."""
        return self._guard.mirror.current(recorded) if self._guard and self._guard.mirror else recorded


def measure(target: Target, trial: Trial, number: int, purpose: str) -> TrialRun:
    run, _ = in_one_place(target, trial, number, lambda runner: runner.run(trial, purpose))
    note_the_folder(run.record)
    return run


def in_one_place(
    target: Target, trial: Trial, number: int, work: Callable[[Runner], T], most_runs: int = 1
) -> tuple[T, int]:
    """Return the result with the count of runs that were made. `number` is that of the first."""
    options = replace(trial.run_options, store=trial.store, is_a_test=True)

    def counted(runner: Runner) -> tuple[T, int]:
        return work(runner), runner.number - number

    with silence() if trial.progress else nullcontext():
        if trial.in_place:
            messages.note(f"repro: run {number or 1}")
            return counted(Runner(target, options, number))
        folder, setup = (trial.output or trial.store.outputs()) / new_id(), target.setup
        options = replace(options, details={**options.details, "test_output": folder.name})
        moves_output = not target.reads_its_output()

        def inside(guard: Guard, options: RunOptions) -> tuple[T, int]:
            with safe_launches(guard, folder, moves_output, spread=options.spread) as adjust:
                return counted(Runner(target.under(guard), options, number, adjust, guard))

        messages.note(f"repro: run {number or 1}, writing to {folder}")
        scope = Scope(folder, setup.cwd, setup.environ, target.own_folders(), tells_the_level=number <= 1)
        return run_protected(inside, options, scope, most_runs)


def _measure(target: Target, trial: Trial, name: str, options: RunOptions, adjust: Adjust | None) -> TrialRun:
    limit = StepLimit(trial.steps, trial.pattern, trial.tensorboard, adjust, target.setup.environ)
    by_the_probe = not (trial.names_its_curve or trial.counts_logged_steps)
    with output_to_stderr():
        status, observer = target.run(limit.applied_to(options, by_the_probe))
    if observer.was_stopped and not observer.reason:
        raise Stopped(status - 128 if status > 128 else 15)
    if not observer.recorder or not observer.recorder.folder:
        raise ReproError("the losses are read from the run's record, so set REPRO_HOME to a writable folder", 2)
    record = Record(str(observer.recorder.folder))
    points = first_steps(_points(record, trial, limit.jobs), trial.steps).loaded()
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10
    fault = _fault(record, status, points, name) or _lost_steps(record, trial, points, name)
    return TrialRun(name, record, Curve(stack_of(record), points), fault, memory)


def _lost_steps(record: Record, trial: Trial, points: Points, name: str) -> Verdict | None:
    """Return why a run cannot be judged, if its verdict would rest on lines that were cut from its log."""
    if not record.log_cut or trial.source_of(record) != "log" or (trial.steps and step_count(points) >= trial.steps):
        return None
    if has_fingerprints(record) and not (record.probe.off or trial.names_its_curve or trial.counts_logged_steps):
        return None
    advice = "print less, lower --steps, or set REPRO_HOME to a disk with more free space"
    reason = f"the stored log of {name} is cut after {messages.counted(step_count(points), 'logged step')}; {advice}"
    return Verdict(Outcome.INCOMPARABLE, reason=reason)


def _points(record: Record, trial: Trial, jobs: list[Job]) -> Points:
    """All the trainings of a script make one curve here, as they do in its golden."""
    if trial.tensorboard:
        return extraction.from_event_files(jobs, record.summary["started"])
    if record.log_cut and trial.source_of(record) == "log":
        return extraction.before_the_cut(record, trial.pattern)
    if trial.pattern or (len(record.launches) > 1 and extraction.source_of(record) == "log") or record.probe.jobs:
        return extraction.from_log(record, trial.pattern)
    return extraction.points_of(Run([record]))


def _fault(record: Record, status: int, points: Points, name: str) -> Verdict | None:
    # A scaler skips a step whose loss has overflowed, and the log may show that loss.
    is_excused = record.probe.has_scaler and record.summary.get("nan_step") is None
    if (broken := not_finite_in(points)) and not is_excused:
        # The log may show only every tenth step.
        seen = [one.step for one in record.probe.not_finite if one.what == "loss" and one.step < (broken.step or 0)]
        if seen and not any(stream.earlier_steps for stream in record.probe.streams):
            broken = broken._replace(step=min(seen), label="")
        return Verdict(Outcome.NAN, extraction.source_of(record), broken, steps=step_count(points))
    if status:
        error = first_error(Run([record]))
        said = error.message if error else f"see `repro show {record.id}`"
        if operation := re.search(r"(\S+(?: \S+){0,5}) does not have a deterministic implementation", said):
            kernel = operation[1].rpartition("Error: ")[2]
            reason = f"the operation {kernel} has no deterministic form; replace it, or do without --deterministic"
            return Verdict(Outcome.FAILED, reason=reason)
        after = f" after step {steps}," if (steps := step_count_of(record)) else ""
        return Verdict(Outcome.FAILED, reason=f"{name} failed{after} with status {status}: {said}")
    if not record.has("plan.json") and (cause := record.summary.get("incomplete")):
        reason = f"{name} could not be recorded: {cause}; REPRO_HOME names another store"
        return Verdict(Outcome.INCOMPARABLE, reason=reason)
    if not record.plan.launches:
        reason = f"{name} launched nothing; --launcher names a launcher that repro does not know"
        return Verdict(Outcome.NO_LOSSES, reason=reason)
    return None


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
