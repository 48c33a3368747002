"""Making one test run of a target, and reading what came of it."""

from __future__ import annotations

import re
import resource
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from repro import messages
from repro.analysis.curves import Comparison, Curve, compare_curves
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
from repro.record.probed import has_fingerprints, main_stream
from repro.record.store import Store, new_id
from repro.run.observer import RunOptions
from repro.run.process.signals import Stopped
from repro.run.stdio import output_to_stderr
from repro.run.step_limit import StepLimit
from repro.targets.target import Target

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

    @property
    def names_its_curve(self) -> bool:
        return bool(self.pattern or self.tensorboard)

    def probing(self, **changes: Any) -> Trial:
        return replace(self, run_options=replace(self.run_options, probe=self.run_options.probe._replace(**changes)))

    def source_of(self, record: Record) -> str:
        """Where its losses are read."""
        return "events" if self.tensorboard else "log" if self.pattern else extraction.source_of(record)


class Measured(NamedTuple):
    record: Record
    curve: Curve
    # Why the run says nothing.
    fault: Comparison | None
    # What it wrote, unless it ran in place.
    folder: Path | None = None
    # Of its largest process, in bytes.
    peak_memory: int = 0


class Runner:
    """Makes test runs one after another, each of which finds the files of the one before."""

    def __init__(
        self, target: Target, options: RunOptions, number: int, adjust: Adjust | None = None, guard: Guard | None = None
    ) -> None:
        self._target, self._options, self._number, self._adjust, self._guard = target, options, number, adjust, guard

    def run(self, trial: Trial, around: Callable[[Launch, Adjust], Launch] | None = None) -> Measured:
        """`around` changes each launch, given the function that makes it safe."""
        options, number = replace(self._options, probe=trial.run_options.probe), self._number
        self._options = replace(self._options, store=options.store and options.store.for_the_next_run())
        self._number += 1
        safe = self._adjust or (lambda launch: launch)
        return _measure(
            self._target, trial, number, options, (lambda one: around(one, safe)) if around else self._adjust
        )

    def path_of(self, recorded: str) -> str:
        """Where the runs have a file that a record names."""
        return self._guard.mirror.current(recorded) if self._guard and self._guard.mirror else recorded


def measure(target: Target, trial: Trial, number: int) -> Measured:
    run, folder = in_one_place(target, trial, number, lambda runner: runner.run(trial))
    return run._replace(folder=folder)


def in_one_place(
    target: Target, trial: Trial, number: int, work: Callable[[Runner], T], most_runs: int = 1
) -> tuple[T, Path | None]:
    """And the folder of what the runs wrote. `number` is that of the first."""
    options = replace(trial.run_options, store=trial.store, is_a_test=True)
    if trial.in_place:
        messages.note(f"repro: run {number}")
        return work(Runner(target, options, number)), None
    folder, setup = (trial.output or trial.store.outputs()) / new_id(), target.setup
    options = replace(options, details={**options.details, "test_output": folder.name})
    moves_output = not target.reads_its_output()

    def inside(guard: Guard, options: RunOptions) -> T:
        with safe_launches(guard, folder, moves_output) as adjust:
            return work(Runner(target.under(guard), options, number, adjust, guard))

    messages.note(f"repro: run {number}, writing to {folder}")
    scope = Scope(folder, setup.cwd, setup.environ, target.own_folders(), tells_the_level=number == 1)
    return run_protected(inside, options, scope, most_runs), folder


def _measure(target: Target, trial: Trial, number: int, options: RunOptions, adjust: Adjust | None) -> Measured:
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
    fault = _fault(record, status, points, number) or _lost_steps(record, trial, points, number)
    return Measured(record, Curve(stack_of(record), points), fault, None, memory)


def _lost_steps(record: Record, trial: Trial, points: Points, number: int) -> Comparison | None:
    """Return why a run cannot be judged, if its verdict would rest on lines that were cut from its log."""
    if not record.log_cut or trial.source_of(record) != "log" or (trial.steps and step_count(points) >= trial.steps):
        return None
    if has_fingerprints(record) and not (trial.names_its_curve or trial.counts_logged_steps):
        return None
    advice = "print less, lower --steps, or set REPRO_HOME to a disk with more free space"
    told = f"the stored log of run {number} is cut after {step_count(points)} logged step(s); {advice}"
    return Comparison("incomparable", told)


def _points(record: Record, trial: Trial, jobs: list[Job]) -> Points:
    """All the trainings of a script make one curve here, as they do in its golden."""
    if trial.tensorboard:
        return extraction.from_event_files(jobs, record.summary["started"])
    if record.log_cut and trial.source_of(record) == "log":
        return extraction.before_the_cut(record, trial.pattern)
    if (
        trial.pattern
        or (len(record.launches) > 1 and extraction.source_of(record) == "log")
        or record.probe.get("jobs")
    ):
        return extraction.from_log(record, trial.pattern)
    return extraction.points_of(Run([record]))


def _fault(record: Record, status: int, points: Points, number: int) -> Comparison | None:
    if points and (own := compare_curves(points, points)).verdict == "nan":
        return own._replace(evidence=extraction.source_of(record))
    if status:
        error = first_error(Run([record]))
        said = error.message if error else f"see `repro show {record.id}`"
        if operation := re.search(r"(\S+(?: \S+){0,5}) does not have a deterministic implementation", said):
            name = operation[1].rpartition("Error: ")[2]
            return Comparison(
                "failed", f"the operation {name} has no deterministic form; replace it, or do without --deterministic"
            )
        after = f" after step {stream['steps']}," if (stream := main_stream(record)) else ""
        return Comparison("failed", f"run {number} failed{after} with status {status}: {said}")
    if not record.has("plan.json") and (cause := record.summary.get("incomplete")):
        return Comparison(
            "incomparable", f"run {number} could not be recorded: {cause}; REPRO_HOME names another store"
        )
    if not record.plan.launches:
        return Comparison(
            "no-losses", f"run {number} launched nothing; --launcher names a launcher that repro does not know"
        )
    return None


def without_losses(run: Measured, trial: Trial, number: int) -> Comparison:
    if re.search(rb"(?i)resum|load(ed|ing) .{0,40}checkpoint", run.record.log_tail(1 << 20)[1]) or (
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
