"""The schema of stacks.json: where each Python process of a node stood when it was last asked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

# A file, a line and a function.
Frame = tuple[str, int, str]


class RecordedCollective(NamedTuple):
    """An entry of torch's flight recorder."""

    name: str
    number: int | None
    group: str
    sizes: Any
    # How many ranks its group has.
    members: int | None = None


class Process(NamedTuple):
    pid: int
    parent: int
    is_forked: bool
    rank: int
    world: int | None
    step: int | None
    # From the innermost.
    frames: Sequence[Frame]
    begun: int | None = None
    passes: int | None = None
    batches: int | None = None
    holds_the_gil: bool = False
    waits_in: RecordedCollective | None = None
    # Its last collective. Only a process that has joined a job has this field, which is null before the first one.
    last: Any = False

    @property
    def has_joined(self) -> bool:
        return self.last is not False

    @property
    def functions(self) -> list[str]:
        return [function for _, _, function in self.frames]


class Stacks(NamedTuple):
    time: float
    reason: str
    processes: Sequence[Process]
