"""What a failed run's own measurements say for or against a cause."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from repro.messages import counted
from repro.record.model import Record
from repro.record.resources import Usage
from repro.record.snapshot import Snapshot

# With less room than this, or a share of its size, a disk or /dev/shm is full.
_FULL_BYTES, _FULL_SHARE = 1 << 20, 0.1


class Measured(NamedTuple):
    lines: list[str]
    confirms: bool = False


def size(count: float) -> str:
    return f"{count / (1 << 30):.1f} GiB" if count >= 1 << 30 else f"{count / (1 << 20):.0f} MiB"


def measured(cause: str, usage: Usage | None, rank: int | None) -> Measured:
    if not usage:
        return Measured([])
    if cause == "host-memory":
        return Measured(list(_memory(usage, rank)), bool(usage.oom_kills.in_the_cgroup) or _host_ran_out(usage))
    shared = usage.shared_memory
    if cause == "shared-memory" and shared.size is not None:
        least = min((free for free in (shared.free, shared.least_free) if free is not None), default=0)
        line = f"/dev/shm has {size(shared.size)}, and the least that was seen free is {size(least)}"
        return Measured([line], least < _FULL_SHARE * shared.size)
    room = {disk.path: disk.free for disk in usage.disks if disk.free is not None}
    if cause == "disk-full" and room:
        path = min(room, key=room.__getitem__)
        return Measured([f"the disk of {path} has {size(room[path])} free"], room[path] < _FULL_BYTES)
    return Measured([])


def _host_ran_out(usage: Usage) -> bool:
    """The host's count also has other users' processes, so it counts only beside a lack of memory."""
    if usage.least_available is None:
        return False
    return usage.oom_kills.on_the_host > 0 and usage.least_available < 1 << 30


def _memory(usage: Usage, rank: int | None) -> Iterator[str]:
    memory, kills = {key: samples for key, samples in usage.memory.items() if samples}, usage.oom_kills
    key = str(rank) if str(rank) in memory else max(memory, key=lambda one: memory[one][-1][1], default=None)
    if key is not None:
        (began, first), (ended, last) = memory[key][0], max(memory[key], key=lambda sample: sample[1])
        growth = f", up from {size(first)} {ended - began:.0f} s before" if last > 2 * first else ""
        yield f"rank {key} and its workers held up to {size(last)}{growth}"
    if usage.memory_limit:
        yield f"the cgroup's limit is {size(usage.memory_limit)}"
    elif usage.least_available is not None:
        yield f"the least memory that was seen available on the host is {size(usage.least_available)}"
    if count := kills.in_the_cgroup or kills.on_the_host:
        place = "in this cgroup" if kills.in_the_cgroup else "on this host"
        yield f"the kernel killed {counted(count, 'process')} {place} for lack of memory"
    else:
        yield "the kernel counted no kill for lack of memory"


def folder_with(error: str, record: Record) -> tuple[str, str] | None:
    """The module that was not found, and the project's folder from which it could be imported."""
    missing, snapshot = re.search(r"No module named '([\w.]+)'", error), Snapshot.of(record)
    if not missing or not snapshot:
        return None
    path = missing[1].replace(".", "/")
    endings = (f"/{path}.py", f"/{path}/__init__.py")
    files = [f"{snapshot.root}/{name}" for name in snapshot.files if not name.startswith("/")]
    folders = [file.removesuffix(ending) for file in files for ending in endings if file.endswith(ending)]
    # A package need have no `__init__.py`.
    if any(file.startswith(f"{snapshot.root}/{path}/") and file.endswith(".py") for file in files):
        folders.append(snapshot.root)
    # Inside a package, a file of that name is another module.
    tops = [folder for folder in folders if os.path.join(folder, "__init__.py") not in files or folder == snapshot.root]
    return (missing[1], min(tops, key=len)) if tops else None
