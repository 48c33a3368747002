"""A plan in stages: where a recipe asks what its earlier steps have done, those run before it is planned further."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from repro.errors import ReproError
from repro.launch.argv import parse_arguments
from repro.launch.overrides import overridden, words_in
from repro.plan import Background, CatchUp, Command, Foreground, Launch, Mkdir, Perform, Plan, Step, Wait
from repro.plan.job_ids import job_mark, jobs_named_in
from repro.recipes.kit.builder import PlanBuilder
from repro.recipes.kit.context import Context

if TYPE_CHECKING:
    from repro.launch.command import CommandLine

MOST_STEPS = 100_000
WRITE_NO_FILE = {"pkill", "kill", "sleep", "ray", "nvidia-smi", "npu-smi", "date", "hostname", "which", "ls", "cat"}


class StagedBuilder(PlanBuilder):
    def __init__(self, target: str, context: Context) -> None:
        super().__init__(target, context)
        # A recipe that reads no arguments gives them to its trainer.
        self._for_the_trainer = () if context.reads_arguments else context.trainer_args
        self._count = 0
        # The numbers of the newest job, of the one that `$!` means, and of the last that is known to have ended.
        self._jobs = self._last_job = self._ended_jobs = 0
        self._has_jobs = self._has_caught_up = False
        self._begin_stage()

    def _begin_stage(self) -> None:
        # What the steps that have not run yet will do.
        self._will_launch = self._will_write = self._will_run = False
        self._folders: set[str] = set()

    def add(self, *steps: Step) -> None:
        self._count += len(steps)
        if self._count > MOST_STEPS:
            raise ReproError(f"{self.target} has over {MOST_STEPS:,} steps, the limit; does it loop?")
        for step in steps:
            if self._ended_jobs and any(job <= self._ended_jobs for job in jobs_named_in(step)):
                raise ReproError(f"{self.target} uses a job's id after wait(), when it has none; use it before")
            self._will_launch |= isinstance(step, Launch)
            self._will_write |= isinstance(step, Launch | Command) and step.argv[0] not in WRITE_NO_FILE
            self._will_run |= isinstance(step, Launch | Command | Mkdir)
            folder = step.path if isinstance(step, Mkdir) else "/"
            while folder != (parent := os.path.dirname(folder)):
                self._folders.add(folder)
                folder = parent
        super().add(*steps)

    def catch_up(self) -> int:
        """In a real run, the steps so far have run when this returns the status of the last."""
        status = 0
        if self._has_jobs:
            raise ReproError(f"{self.target} asks for results while a job runs in the background; wait() comes first")
        if self.context.perform:
            status = self.context.perform(self._stage(is_last=False))
            self.steps, self.warnings, self.blockers = [], [], []
        else:
            self.steps.append(CatchUp())
        self._has_caught_up = True
        self._begin_stage()
        return status

    @contextmanager
    def _as_a_job(self) -> Iterator[None]:
        self._jobs = job = self._jobs + 1
        self.add(Background(job))
        self._has_jobs = True
        try:
            yield
        finally:
            self.add(Foreground())
            self._has_jobs, self._last_job = True, job

    def job_id(self) -> str:
        """`$!`: a mark, which the run replaces in the words and variables of the steps up to `wait()`."""
        return job_mark(self._last_job) if self._last_job else ""

    def _wait_for_all(self) -> None:
        if self._has_jobs:
            self.add(Wait())
        self._has_jobs, self._ended_jobs = False, self._jobs

    def build(self) -> Plan:
        return self._stage(is_last=True)

    def _stage(self, is_last: bool) -> Plan:
        if self._for_the_trainer:
            self._pass_on(self._for_the_trainer, is_last)
        return super().build()

    def _pass_on(self, words: tuple[str, ...], is_last: bool) -> None:
        """They replace the trainer's own of the same name."""
        # It is slow to import, and most plans do not get here.
        from repro.launch.job import job_of

        jobs = [(index, step, job_of(step, {})) for index, step in enumerate(self.steps) if isinstance(step, Launch)]
        trainers = [found for found in jobs if found[2].looks_like_training] or jobs * is_last
        for index, launch, job in trainers[-1:]:
            self.steps[index] = replace(launch, argv=_with_arguments(job.command, launch.argv, words))
            self._for_the_trainer = ()
        if is_last and not trainers:
            self.warn(f"{self.target} has no trainer to give its arguments to")


def _with_arguments(command: CommandLine, argv: tuple[str, ...], words: tuple[str, ...]) -> tuple[str, ...]:
    if command.body:
        raise ReproError(f"{command.name} is started inside the text of `bash -c`; put its arguments there")
    arguments = overridden(command.arguments, parse_arguments(words))
    return (*argv[: command.arguments_at], *words_in(arguments), *command.other_programs)


class _IsStaged(BaseException):
    """Not an Exception, which the recipe's own code might catch."""


def in_stages(plan: Callable[[Perform], Plan], guesses: bool) -> Plan:
    """With `guesses`, the later stages are planned from the files as they are now. Else they are left to the run."""
    stages: list[Plan] = []

    def note(stage: Plan) -> int:
        stages.append(replace(stage, steps=(*stage.steps, CatchUp())))
        if not guesses:
            raise _IsStaged
        return 0

    try:
        stages.append(plan(note))
        if len(stages) == 1:
            return stages[0]
    except _IsStaged:
        pass
    except ReproError as error:
        if not stages:
            raise
        warning = f"the plan ends early, since the steps that it depends on have not run: {error}"
        stages.append(replace(stages[-1], steps=(), warnings=(warning,)))
    return replace(
        stages[-1],
        steps=tuple(step for stage in stages for step in stage.steps),
        warnings=tuple(warning for stage in stages for warning in stage.warnings),
        # Those of a later stage are a guess, and the run judges them in their turn.
        blockers=stages[0].blockers,
        live=plan,
    )
