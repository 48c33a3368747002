"""Tracking every process that a launch started. torchrun's workers leave its session, so groups are not enough."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections import defaultdict
from contextlib import suppress

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def _prctl(option: int, value: int) -> None:
    if _LIBC:
        _LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def end_with_parent() -> None:
    """Called in a child, so that it is told even if we are killed outright."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


class ProcessTree:
    """While entered, orphans become our children, so that none escapes by losing its parent."""

    def __enter__(self) -> ProcessTree:
        # Earlier children are not the launch's, such as the `tee` of `> >(tee log)`.
        self._earlier = {pid for pid, _ in _children_by_parent()[os.getpid()]}
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        return self

    def __exit__(self, *_: object) -> None:
        _prctl(_PR_SET_CHILD_SUBREAPER, 0)

    def living(self, waited_elsewhere: int) -> list[int]:
        """The launch's processes that still run. Adopted ones that have ended are reaped."""
        children = _children_by_parent()
        pending = [
            child for child in children[os.getpid()] if child[0] not in self._earlier and not _is_helper(child[0])
        ]
        for pid, is_zombie in pending:
            if is_zombie and pid != waited_elsewhere:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
        living = []
        while pending:
            pid, is_zombie = pending.pop()
            pending += children[pid]
            if not is_zombie:
                living.append(pid)
        return living


def _is_helper(pid: int) -> bool:
    """Such as the git that the record asks. A launch has a session of its own."""
    with suppress(ProcessLookupError):
        return os.getsid(pid) == os.getsid(0)
    return True


def _children_by_parent() -> defaultdict[int, list[tuple[int, bool]]]:
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc") if _LIBC else ()):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
            # The program's name, in brackets, may itself hold spaces and brackets.
            state, parent = stat.read().rpartition(b")")[2].split()[:2]
            children[int(parent)].append((int(name), state == b"Z"))
    return children
