"""The Plan itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from repro.plan.steps import Launch, Step


class MissingTrainer(str):
    """Among a plan's blockers, one that says that the trainer is not in the workdir."""


class ScriptEnd(NamedTuple):
    """How a traced script ended."""

    # None where `limit` ended it.
    exit_status: int | None
    stdout: str = ""
    stderr: str = ""
    sandbox: str = ""
    limit: str | None = None
    inexact: tuple[str, ...] = ()
    why_no_launch: str | None = None
    # Only the trace for a golden knows these. An effect is a line such as `deletes: rm -rf exp`.
    effects: tuple[str, ...] | None = None
    fails_with_its_trainer: bool | None = None


@dataclass(frozen=True)
class Plan:
    """What a target does, step by step."""

    target: str
    steps: tuple[Step, ...]
    # Printed before the first step, and after the last one has succeeded.
    status_lines: tuple[str, ...] = ()
    closing_lines: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # What this machine lacks. They stop a run; a dry run only warns.
    blockers: tuple[str, ...] = ()
    # Values to keep out of the output and the logs. They are never rendered.
    secrets: tuple[str, ...] = field(default=(), repr=False)
    workdir: str = ""
    script: ScriptEnd | None = None
    # For a plan in stages: plans it anew, has each stage but the last performed, and returns that one.
    live: Callable[[Perform], Plan] | None = field(default=None, repr=False, compare=False)

    @property
    def launches(self) -> tuple[Launch, ...]:
        return tuple(step for step in self.steps if isinstance(step, Launch))


# Carries out a stage, and gives the status of its last step.
Perform = Callable[[Plan], int]
