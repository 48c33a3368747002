"""Memory and disks over the course of a run, as evidence for the cause of a crash."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from repro.run.ranks import Registered

_MOST_SAMPLES, _NO_LIMIT = 60, 1 << 60
_CGROUPS = Path("/sys/fs/cgroup")


class Resources:
    def __init__(self) -> None:
        self._groups = list(_memory_groups())
        self._first_kills = self._kills()
        self._memory: dict[str, deque[tuple[float, int]]] = {}
        self._least: dict[str, int] = {}

    def sample(self, processes: Sequence[Registered]) -> None:
        """A rank's memory includes that of its workers."""
        totals: dict[str, int] = {}
        for process in processes:
            rank = str(process.header["rank"])
            totals[rank] = totals.get(rank, 0) + process.memory()
        for rank, total in totals.items():
            samples = self._memory.setdefault(rank, deque())
            # The first stays, to show a growth.
            if len(samples) >= _MOST_SAMPLES:
                del samples[1]
            samples.append((round(time.time(), 1), total))
        available = _number_in(Path("/proc/meminfo"), "MemAvailable:")
        for name, value in {
            "shared_free": _disk("/dev/shm").get("free"),
            "available": available and available << 10,
        }.items():
            if value is not None:
                self._least[name] = min(value, self._least.get(name, value))

    def _kills(self) -> dict[str, int | None]:
        files = (folder / name for folder in self._groups[:1] for name in ("memory.events", "memory.oom_control"))
        own = next((count for file in files if (count := _number_in(file, "oom_kill")) is not None), None)
        return {"in_the_cgroup": own, "on_the_host": _number_in(Path("/proc/vmstat"), "oom_kill")}

    def as_document(self, written: Iterable[str]) -> dict[str, Any]:
        """`written` are the files that the run wrote last, and its directory."""
        kills = self._kills()
        files = (folder / name for folder in self._groups for name in ("memory.max", "memory.limit_in_bytes"))
        limits = [limit for file in files if (limit := _number_in(file, "")) and limit < _NO_LIMIT]
        return {
            "memory": {rank: list(samples) for rank, samples in self._memory.items()},
            "memory_limit": min(limits, default=None),
            "least_available": self._least.get("available"),
            "oom_kills": {name: (count or 0) - (self._first_kills[name] or 0) for name, count in kills.items()},
            "shared_memory": {**_disk("/dev/shm"), "least_free": self._least.get("shared_free")},
            "disks": [{"path": path, **_disk(path)} for path in written],
        }


def _memory_groups() -> Iterator[Path]:
    """Ours, and those above it, any of which may have the limit."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                top = _CGROUPS / ("memory" if controllers else "")
                folders = (top / one for one in (Path(name.lstrip("/")), *Path(name.lstrip("/")).parents))
                yield from (one for one in folders if {"memory.max", "memory.limit_in_bytes"} & set(_names(one)))


def _names(folder: Path) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _number_in(file: Path, label: str) -> int | None:
    with suppress(OSError):
        if match := re.search(rf"(?m)^{label} *([0-9]+)", file.read_text()):
            return int(match[1])
    return None


def _disk(path: str) -> dict[str, int]:
    """Of the nearest folder that is there."""
    if os.path.realpath(path) == "/dev/full":
        return {"size": 0, "free": 0}
    for place in (path, *map(str, Path(path).parents)):
        with suppress(OSError):
            status = os.statvfs(place)
            has_no_inode = status.f_files and not status.f_favail
            return {
                "size": status.f_blocks * status.f_frsize,
                "free": 0 if has_no_inode else status.f_bavail * status.f_frsize,
            }
    return {}
