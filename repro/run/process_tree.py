"""Tracking every process that a launch started. torchrun's workers leave its session, so groups are not enough."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 1, 36, 37
_WNOTHREAD = 0x20000000
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int
    name: str = ""
    state: str = "S"
    threads: int = 1
    # One bit for each signal.
    handled: int = 0
    ignored: int = 0

    @property
    def is_paused(self) -> bool:
        return self.state == "T"

    def handles(self, number: int) -> bool:
        return bool(self.handled >> (number - 1) & 1)

    def ignores(self, number: int) -> bool:
        return bool(self.ignored >> (number - 1) & 1)


# By id, each after its parent.
Processes = Mapping[int, Process]


def _prctl(option: int, value: int) -> None:
    if _LIBC:
        _LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def end_with_parent() -> None:
    """Called in a child, so that it is told even if we are killed outright."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def send(pid: int, number: int) -> None:
    """A negative id names a group. 0 and -1 would mean our own group and every process, so they get nothing."""
    if pid in (0, -1):
        return
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def ancestors(pid: int, processes: Processes) -> Iterator[Process]:
    """The nearest first."""
    while (pid := processes[pid].parent) in processes:
        yield processes[pid]


def with_descendants(pids: Iterable[int], processes: Processes) -> set[int]:
    found = set(pids)
    for process in processes.values():
        if process.parent in found:
            found.add(process.pid)
    return found


class ProcessTree:
    """While entered, orphans become our children, so that none escapes by losing its parent."""

    def __enter__(self) -> ProcessTree:
        # Children that are not the launch's, such as the `tee` of the caller's `> >(tee log)`.
        self.others = {child.pid for child in _children_by_parent(_all_pids())[os.getpid()]}
        # Its owner collects this child's status.
        self.leader = 0
        self._was_subreaper = ctypes.c_int()
        _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.addressof(self._was_subreaper))
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        return self

    def __exit__(self, *_: object) -> None:
        _prctl(_PR_SET_CHILD_SUBREAPER, self._was_subreaper.value)

    def living(self) -> dict[int, Process]:
        """The launch's processes that still run. Adopted ones that have ended are reaped."""
        return self._among(_all_pids())

    def in_our_session(self) -> dict[int, Process]:
        """Those that share our terminal. This is cheap, since it reads no file of another session."""
        session = os.getsid(0)
        return self._among(pid for pid in _all_pids() if _session_of(pid) == session)

    def _among(self, pids: Iterable[int]) -> dict[int, Process]:
        children = _children_by_parent(pids)
        pending = [child for child in children[os.getpid()] if child.pid not in self.others and not _is_helper(child)]
        for child in pending:
            if child.state == "Z" and child.pid != self.leader:
                with suppress(ChildProcessError):
                    os.waitpid(child.pid, os.WNOHANG)
        living = {}
        while pending:
            process = pending.pop()
            pending += children[process.pid]
            if process.state != "Z":
                living[process.pid] = process
        return living


def _is_helper(child: Process) -> bool:
    """Such as the git that the record asks, from another thread. Orphans come to the main thread."""
    try:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT | _WNOTHREAD)
    except ChildProcessError:
        return True
    return child.group == os.getpgrp()


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()] if _LIBC else []


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def _children_by_parent(pids: Iterable[int]) -> defaultdict[int, list[Process]]:
    children = defaultdict(list)
    for pid in pids:
        with suppress(OSError, ValueError, IndexError):
            process = _read(pid)
            children[process.parent].append(process)
    return children


def _read(pid: int) -> Process:
    with open(f"/proc/{pid}/stat", "rb") as stat:
        # The program's name, in brackets, may itself hold spaces and brackets.
        start, _, rest = stat.read().rpartition(b")")
    name, fields = os.fsdecode(start.partition(b"(")[2]), rest.split()
    parent, group, session = map(int, fields[1:4])
    blocked, ignored, caught = map(int, fields[29:32])
    # A program that blocks a signal takes it with sigwait or signalfd.
    return Process(pid, parent, group, session, name, fields[0].decode(), int(fields[17]), blocked | caught, ignored)
