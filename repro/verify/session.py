"""The runs of one command. Each test asks for those that it needs, and none is made twice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from repro.analysis.verdict import Verdict
from repro.metrics.points import step_count
from repro.record.streams import main_stream
from repro.run.restart.resume_args import way_of
from repro.targets.target import Target
from repro.verify.cuts import KEPT_BATCHES, with_less_cut
from repro.verify.kill_point import RUNS_OF_A_RESUME, Interrupted, Kill, choose_kill, interrupt
from repro.verify.trials import Runner, Trial, TrialRun, in_one_place, measure

T = TypeVar("T")
# Of a short run that saves nothing, a repeat has no more steps.
_MOST_REPEATED_STEPS = 200


class Resume(NamedTuple):
    # The trainer's arguments for it, and the step from which a checkpoint is taken.
    arguments: Sequence[str] | None = None
    earliest: int | None = None


class Needs(NamedTuple):
    """What the tests need of the first run, which records all of it."""

    resume: Resume | None = None
    # The signs of silent faults; and sketches of the first steps' values.
    faults: bool = False
    values: bool = False
    # A long training is cut short, and ends once it has shown enough.
    short_run: bool = False


class Session:
    def __init__(self, target: Target, trial: Trial, needs: Needs | None = None, is_one_run: bool = False) -> None:
        self.target, self.needs, self._is_one_run = target, needs or Needs(), is_one_run
        # For the runs after the first, which may have found where they end.
        self.trial = trial.probing(notes_inputs=True, notes_saves=True) if self.needs.resume else trial
        self.starts = 0
        # Of a run with cut loaders, which was then made again with less cut.
        self.fault_of_a_cut: Verdict | None = None
        self._done: dict[str, Any] = {}

    def once(self, name: str, work: Callable[[], T]) -> T:
        """Do work that starts runs, unless another test has asked for it already."""
        if name not in self._done:
            self._done[name] = work()
        return self._done[name]  # type: ignore[no-any-return]

    def measure(self, trial: Trial, purpose: str, target: Target | None = None) -> TrialRun:
        self.starts += 1
        return measure(target or self.target, trial, 0 if self._is_one_run else self.starts, purpose)

    @cached_property
    def first(self) -> TrialRun:
        """The unbroken run."""
        if not self.needs.short_run:
            return self._first_with(self.trial)
        # The inputs show where an epoch begins.
        trial = self.trial.probing(kept_batches=KEPT_BATCHES, notes_inputs=True, notes_saves=True)
        run = self._first_with(trial)
        while gentler := with_less_cut(trial, run, needs_a_save=bool(self.needs.resume)):
            self.fault_of_a_cut = run.fault or self.fault_of_a_cut
            trial, run = gentler, self._first_with(gentler, "with less cut from its loaders")
        self.trial = _ending_as(trial, run)
        return run

    def _first_with(self, trial: Trial, purpose: str = "unbroken") -> TrialRun:
        trial = trial.probing(finds_its_end=self.needs.short_run and not trial.steps)
        if self.needs.faults:
            trial = trial.probing(finds_faults=True, notes_inputs=True)
        return self.measure(trial.probing(level="modules") if self.needs.values else trial, purpose)

    @cached_property
    def kill(self) -> Kill | None:
        first, resume = self.first, self.needs.resume
        if not resume or first.fault or not (kill := choose_kill(first.record, resume.earliest)):
            return None
        return kill if kill.step or first.curve.points else None

    @cached_property
    def interrupted(self) -> Interrupted | None:
        return self.interrupt([self.kill]) if self.kill else None

    def interrupt(self, kills: Sequence[Kill]) -> Interrupted:
        """Kill a run at each of those points in turn, and resume it."""
        first, trial = self.first, self.trial
        way = way_of(first.record, kills[0].checkpoint.launch, (self.needs.resume or Resume()).arguments)

        def work(runner: Runner) -> Interrupted:
            return interrupt(runner, trial, kills, way, self.target.setup.environ, self._goes_on)

        interrupted, count = in_one_place(self.target, trial, self.starts + 1, work, 1 + RUNS_OF_A_RESUME * len(kills))
        self.starts += count
        return interrupted

    def _goes_on(self, killed: TrialRun) -> bool:
        return not self.trial.judged(self.first, killed).disagrees

    @cached_property
    def second(self) -> TrialRun:
        """A run that should repeat the first. One that is killed for a resume serves as well, as far as it goes."""
        if self.interrupted:
            return self.interrupted.killed
        trial, probe = self.trial, self.first.record.probe
        if self.needs.short_run and probe.stopped and not probe.saves and trial.steps:
            trial = replace(trial, steps=min(trial.steps, _MOST_REPEATED_STEPS))
        return self.measure(trial, "again")


def _ending_as(trial: Trial, run: TrialRun) -> Trial:
    if trial.steps or not run.record.was_cut:
        return trial
    if not (stream := main_stream(run.record)):
        return replace(trial, steps=max(1, step_count(run.curve.points) - 1))
    last = max(run.record.probe.streams, key=lambda one: (one.launch, one.steps), default=stream)
    return replace(trial, steps=last.steps).probing(only_launch=last.launch)
