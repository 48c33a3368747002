"""Running in two processes: the one that the user started only relays signals, and its child does the work.

So the work can end the launches and finish the record when the first is killed, and can go on when the first has left.
"""

from __future__ import annotations

import mmap
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from repro.errors import guarded
from repro.trace.process_tree import process_of, send, signal_at_parents_end
from repro.trace.witness import FORWARDED

_SI_KERNEL = 0x80


@dataclass
class _Watchdog:
    pid: int
    # Two bytes that both processes see: whether the watchdog is to leave, and with which status.
    parting: mmap.mmap
    may_leave: bool


# Set in the child.
_watchdog: _Watchdog | None = None


def with_watchdog(work: Callable[[], int], may_leave: bool = False) -> int:
    """Do `work` in a child, which gets SIGTERM if we are killed.

    `may_leave` is for a real run from the command line, which ends as the job itself would.
    """
    _flush()
    waited = {signal.SIGCHLD, *FORWARDED}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, waited)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    watchdog = _Watchdog(os.getpid(), mmap.mmap(-1, 2), may_leave)
    try:
        child = os.fork() or _be_the_child(work, mask, watchdog)
        return _relay(child, waited, watchdog)
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL if on_child is None else on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _relay(child: int, waited: set[int], watchdog: _Watchdog) -> int:
    parting, has_had_ctrl_c = watchdog.parting, False
    while not parting[0]:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            parting[:] = bytes([1, 128 - code if code < 0 else code])
        elif (received := signal.sigwaitinfo(waited)).si_signo != signal.SIGCHLD:
            has_had_ctrl_c |= (received.si_signo, received.si_code) == (signal.SIGINT, _SI_KERNEL)
            os.kill(child, received.si_signo)
    if watchdog.may_leave and has_had_ctrl_c and parting[1] == 128 + signal.SIGINT:
        # A shell's loop goes on after Ctrl-C unless its child has died of it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.raise_signal(signal.SIGINT)
    return parting[1]


def _be_the_child(work: Callable[[], int], mask: set[int | signal.Signals], watchdog: _Watchdog) -> int:
    global _watchdog
    # In a process table of our own, it has no id.
    _watchdog, status = replace(watchdog, pid=os.getppid()), 1
    try:
        signal_at_parents_end(signal.SIGTERM)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        # A launch waits for an answer while the record's threads are busy.
        sys.setswitchinterval(0.001)
        status = guarded(work)
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        _flush()
        os._exit(status)


@contextmanager
def outside_the_group() -> Iterator[None]:
    """Leave the caller's process group to the job meanwhile, so that we outlive a SIGKILL to all of it."""
    group = os.getpgrp()
    # A group outside our PID namespace has no number, and could not be joined again.
    if not (_watchdog and group):
        yield
        return
    # With this blocked, we can write to the terminal also after `stty tostop`.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
    os.setpgid(0, 0)
    try:
        yield
    finally:
        with suppress(OSError):
            os.setpgid(0, group)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def may_release_the_caller() -> bool:
    return bool(_watchdog and _watchdog.may_leave)


def release_the_caller(status: int) -> None:
    """Let the process that the user started end with this status, while we go on in the background."""
    if _watchdog:
        _flush()
        signal_at_parents_end(0)
        with open(os.devnull, "r+b") as nowhere:
            for stream in (0, 1, 2):
                os.dup2(nowhere.fileno(), stream)
        _watchdog.parting[1] = status
        _watchdog.parting[0] = 1
        send(_watchdog.pid, signal.SIGCHLD)


def is_watchdog_killed() -> bool:
    return bool(_watchdog and not _watchdog.parting[0] and os.getppid() != _watchdog.pid)


def is_suspended() -> bool:
    """Tell whether the job is paused, as by Ctrl-Z."""
    process = process_of(_watchdog.pid) if _watchdog else None
    return bool(process and process.state == "T")


def _flush() -> None:
    with suppress(OSError):
        sys.stdout.flush()
