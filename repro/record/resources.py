"""The schema of resources.json: the memory and the disks of a run that failed, in bytes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

RESOURCES = "resources.json"


class OomKills(NamedTuple):
    in_the_cgroup: int
    on_the_host: int


class Disk(NamedTuple):
    path: str = "/dev/shm"
    size: int | None = None
    free: int | None = None
    least_free: int | None = None


class Usage(NamedTuple):
    # For each rank with its workers, pairs of a time and the memory that they held.
    memory: Mapping[str, Sequence[tuple[float, int]]]
    memory_limit: int | None
    least_available: int | None
    oom_kills: OomKills
    shared_memory: Disk
    disks: Sequence[Disk]
