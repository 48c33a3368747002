"""The processes that descend from ours. A launcher's ranks leave its session, so a process group does not hold them."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import os
from contextlib import suppress

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 1, 36, 37
_WNOTHREAD = 0x20000000
_LIBC = ctypes.CDLL(None)


class Process:
    def __init__(self, pid: int) -> None:
        """Read a process's present state. Raise OSError if it is gone."""
        with open(f"/proc/{pid}/stat", "rb") as stat:
            # The program's name, in brackets, may itself hold spaces and brackets.
            fields = stat.read().rpartition(b")")[2].split()
        if not fields:
            raise ProcessLookupError
        self.pid, self.state = pid, fields[0].decode()
        self.parent, self.group, self.session = map(int, fields[1:4])
        blocked, self._ignored, caught = map(int, fields[29:32])
        # A program that blocks a signal takes it with sigwait or signalfd.
        self._handled = blocked | caught

    def handles(self, number: int) -> bool:
        return bool(self._handled >> (number - 1) & 1)

    def ignores(self, number: int) -> bool:
        return bool(self._ignored >> (number - 1) & 1)


def process_of(pid: int) -> Process | None:
    """Return the process, or None if it has ended."""
    with suppress(OSError):
        process = Process(pid)
        return None if process.state == "Z" else process
    return None


def all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _prctl(option: int, value: int) -> None:
    _LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def signal_at_parents_end(number: int) -> None:
    """Ask the kernel for this signal when our parent ends, however it does. The number 0 asks for none."""
    _prctl(_PR_SET_PDEATHSIG, number)


def send(pid: int, number: int) -> None:
    """Signal one process, and never a group."""
    if pid > 0:
        with suppress(OSError):
            os.kill(pid, number)
            # A paused process could not act on it.
            if number == signal.SIGTERM and Process(pid).state == "T":
                os.kill(pid, signal.SIGCONT)


class ProcessTree:
    """While it is entered, orphans become our children, so that none is lost from sight with its parent."""

    def __enter__(self) -> ProcessTree:
        # These are not the job's, as the `tee` of the caller's `> >(tee log)` is not.
        self.others = {child.pid for child in _children_by_parent().get(os.getpid(), ())} if _has_children() else set()
        # Whoever started this child collects its status.
        self.leader = 0
        self._was_subreaper = ctypes.c_int()
        _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.addressof(self._was_subreaper))
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        return self

    def __exit__(self, *_: object) -> None:
        _prctl(_PR_SET_CHILD_SUBREAPER, self._was_subreaper.value)

    def living(self) -> dict[int, Process]:
        """Return the job's processes by their ids, each after its parent. Orphans that have ended are reaped."""
        children = _children_by_parent()
        pending = [child for child in children.get(os.getpid(), ()) if self._is_of_the_job(child.pid)]
        for child in pending:
            if child.state == "Z" and child.pid != self.leader:
                with suppress(ChildProcessError):
                    os.waitpid(child.pid, os.WNOHANG)
        living = {}
        while pending:
            process = pending.pop()
            pending += children.get(process.pid, ())
            if process.state != "Z":
                living[process.pid] = process
        return living

    def _is_of_the_job(self, child: int) -> bool:
        # The record asks git from another thread, and orphans come to the main one.
        return child not in self.others and _has_children(os.P_PID, child)


def _has_children(kind: int = os.P_ALL, pid: int = 0) -> bool:
    """Tell whether this thread has any child, or that one."""
    try:
        os.waitid(kind, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT | _WNOTHREAD)
    except ChildProcessError:
        return False
    return True


def _children_by_parent() -> dict[int, list[Process]]:
    children: dict[int, list[Process]] = {}
    for pid in all_pids():
        with suppress(OSError):
            process = Process(pid)
            children.setdefault(process.parent, []).append(process)
    return children
