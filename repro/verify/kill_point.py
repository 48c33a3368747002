"""Running a target until it has a checkpoint, killing it, and resuming it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, count, pairwise, zip_longest
from typing import NamedTuple

from repro import messages
from repro.launch.job import job_of
from repro.launch.trainers.family import Resuming
from repro.masking.secrets import mask_argv
from repro.plan import Launch
from repro.record.checkpoints import Checkpoint, checkpoints_of
from repro.record.model import Record
from repro.record.streams import step_count_of, steps_in, streams_of
from repro.run.restart.resume_args import Way, filled, with_resuming
from repro.verify.trials import Adjust, Runner, Trial, TrialRun

# The killed run goes on for so many steps after the save, and so shows that it repeats them with no resume.
_STEPS_LOST = 5
# It is given the file, and then perhaps its folder.
RUNS_OF_A_RESUME = 2


class Kill(NamedTuple):
    checkpoint: Checkpoint
    # None for a trainer whose steps the probe cannot see, which ends as its next save begins.
    step: int | None


def choose_kill(record: Record, earliest: int | None, only_launch: int | None = None) -> Kill | None:
    """It lies in the first launch that trains on after a checkpoint."""
    checkpoints = [one for one in checkpoints_of(record) if only_launch in (None, one.launch)]
    usable = [one for one in checkpoints if (earliest or 1) <= one.step < step_count_of(record, one.launch)]
    if not usable:
        followed = (one for one, later in pairwise(checkpoints) if one.launch == later.launch)
        return None if streams_of(record) else next((Kill(one, None) for one in followed), None)
    launch, last = usable[0].launch, step_count_of(record, usable[0].launch)
    usable = [one for one in usable if one.launch == launch]
    chosen = usable[0] if earliest else max(usable, key=_worth(record, launch, last))
    later = [one.step for one in usable if one.step > chosen.step]
    return Kill(chosen, min(chosen.step + _STEPS_LOST, last, *later))


def _worth(record: Record, launch: int, last: int) -> Callable[[Checkpoint], tuple[bool, ...]]:
    """Most can go wrong inside an epoch that is not the first. Of equal ones, the earliest leaves most to compare."""
    begins = _epoch_starts(record, launch)
    epochs = list(accumulate(begins))

    def worth(one: Checkpoint) -> tuple[bool, ...]:
        is_inside = not begins[one.step]
        return one.step + 1 < last, one.step > 1, is_inside, is_inside and epochs[one.step] > 1

    return worth


def _epoch_starts(record: Record, launch: int) -> list[bool]:
    """For each step, whether it is the first of an epoch."""
    stream = next(stream for stream in streams_of(record) if stream.launch == launch)
    return [bool(step.inputs and step.inputs.begins_an_epoch) for step in steps_in(record, stream)]


def epoch_length(record: Record, launch: int) -> int | None:
    """The steps of the first, where a second one began."""
    return next((step for step, begins in enumerate(_epoch_starts(record, launch)) if step and begins), None)


class Interrupted(NamedTuple):
    # The first run, and the last.
    killed: TrialRun
    resumed: TrialRun | None = None
    # What it resumed from, and how it was asked to, in words. It was not asked where nobody knew how.
    checkpoint: str = ""
    asked: str = ""


def interrupt(
    runner: Runner,
    trial: Trial,
    kills: Sequence[Kill],
    way: Way,
    environ: Mapping[str, str],
    goes_on: Callable[[TrialRun], bool],
) -> Interrupted:
    """`goes_on` is asked of the run that was killed first."""
    trial = trial.probing(only_launch=kills[0].checkpoint.launch)
    run = runner.run(_ending_at(kills[0], trial, 0), "again, and killed after a save")
    interrupted, done = Interrupted(run), 0
    if run.fault or not goes_on(run):
        return interrupted
    for kill, later in zip_longest(kills, kills[1:]):
        if run.fault or not (checkpoint := _own_checkpoint(run, kill.checkpoint, done, runner)):
            break
        done += checkpoint.step
        rest = replace(trial, steps=trial.steps - done) if trial.steps and kill.step else trial
        run, place, asked = _resumed(
            runner, _ending_at(later, rest, done) if later else rest, checkpoint, done, way, environ
        )
        interrupted = Interrupted(interrupted.killed, run, place, asked)
    else:
        return interrupted
    return interrupted if run.fault else Interrupted(interrupted.killed)


def _ending_at(kill: Kill, trial: Trial, done: int) -> Trial:
    """`done` is how many steps the run has behind it at its start."""
    ending = {"kill_at_step": kill.step - done} if kill.step else {"kill_at_save": kill.checkpoint.number}
    return trial.probing(awaits_saves=kill.checkpoint.is_in_background, **ending)


def _own_checkpoint(run: TrialRun, meant: Checkpoint, done: int, runner: Runner) -> Checkpoint | None:
    own = (one for one in checkpoints_of(run.record) if one.launch == meant.launch and _is_there(one, runner))
    return min(own, key=lambda one: (abs(one.step + done - meant.step), abs(one.number - meant.number)), default=None)


def _resumed(
    runner: Runner, trial: Trial, checkpoint: Checkpoint, step: int, way: Way, environ: Mapping[str, str]
) -> tuple[TrialRun, str, str]:
    """Return the run, what it was given, and how it was asked."""
    for place in checkpoint.places()[: RUNS_OF_A_RESUME if way.names_the_checkpoint else 1]:
        values = {"checkpoint": runner.path_of(place), "folder": runner.path_of(checkpoint.folder), "step": str(step)}
        asking = _Asking(checkpoint.launch, way, values, environ, os.path.basename(place))
        messages.note(f"repro: the run was killed; resuming it from {place}")
        handing = trial.probing(checkpoint=values["checkpoint"] if way.library else "")
        run = runner.run(handing, f"resumed from {os.path.basename(place)}", asking)
        # Whether it wants the file or its folder shows only now.
        if not run.fault or step_count_of(run.record, checkpoint.launch) or run.curve.points:
            break
    return run, place, asking.told


def _is_there(checkpoint: Checkpoint, runner: Runner) -> bool:
    return all(os.path.exists(runner.path_of(path)) for path in checkpoint.files)


class _Asking:
    """Changes one launch of a run."""

    def __init__(self, number: int, way: Way, values: Mapping[str, str], environ: Mapping[str, str], name: str) -> None:
        """`name` stands for the checkpoint's path in what is told."""
        self._name = name
        self._number, self._way, self._values, self._environ = number, way, values, environ
        self._numbers = count(1)
        self.told = f"the checkpoint handed to {way.library}'s Trainer" if way.library else ""

    def __call__(self, planned: Launch, safe: Adjust) -> Launch:
        if next(self._numbers) != self._number:
            return safe(planned)
        if self._way.arguments is None:
            job = job_of(launch := safe(planned), self._environ)
            resuming = job.family.resuming(job, self._values["checkpoint"]) if job.is_recognised else None
            self._note(resuming.arguments or ["its own command line"] if resuming else [])
            return with_resuming(launch, self._environ, resuming or Resuming(()))
        # A path that the user typed moves with the output, and one that is filled in has moved already.
        launch = safe(with_resuming(planned, self._environ, Resuming(tuple(self._way.arguments))))
        self._note([filled(word, self._values) for word in self._way.arguments])
        own = {word for word in launch.argv if word not in planned.argv}
        return replace(launch, argv=tuple(filled(word, self._values) if word in own else word for word in launch.argv))

    def _note(self, words: Sequence[str]) -> None:
        shown = [word.replace(self._values["checkpoint"], self._name) for word in words]
        self.told = (
            self.told or " ".join(mask_argv(shown)) or ("its own command line" if self._way.arguments == [] else "")
        )
