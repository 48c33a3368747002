"""Lending the controlling terminal to a process group while it reads.

A run's processes stay in the background otherwise, so that Ctrl-C comes to us alone, and not also to a `tee`.
"""

from __future__ import annotations

import os
import signal
import sys
import termios
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from repro.run.process_tree import Process, send

# A process gets one of these when it uses the terminal from the background.
ASKING = (signal.SIGTTIN, signal.SIGTTOU)
# Long enough to start a read, which then goes on in the background too.
LOAN_SECONDS = 0.05

# The group that the user's shell started, where that is not ours.
_job: int | None = None


def leave_the_job() -> None:
    """Moves to a group of our own. Later terminals are still lent on behalf of the group that we left."""
    global _job
    _job = _job or os.getpgrp()
    os.setpgid(0, 0)


def ask_when_needed() -> None:
    """Called in a child. With these ignored, as inside `$(...)`, a read would fail instead."""
    for number in ASKING:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ASKING)


def suspend_self(number: int) -> None:
    """Returns once we are continued."""
    handler = signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, {number}))
    signal.signal(number, handler)


@contextmanager
def controlling_terminal() -> Iterator[Terminal | None]:
    try:
        fd = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK) if sys.platform == "linux" else None
    except OSError:
        fd = None
    if fd is None:
        yield None
        return
    terminal = Terminal(fd)
    try:
        yield terminal
    finally:
        terminal.restore()
        os.close(fd)


class Terminal:
    """After a hang-up every call on it fails, and nothing is lent."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.job = _job or os.getpgrp()
        self.borrower: int | None = None
        self._lent_at = 0.0
        self._was_ours = self._foreground() == self.job
        self._own_modes = self._modes()

    def lend(self, group: int) -> bool:
        """Only if our job is in the foreground. The group goes on."""
        foreground = self._foreground()
        if foreground not in (self.job, group, self.borrower or group):
            return False
        if foreground == self.job:
            self._own_modes, self._was_ours = self._modes(), True
        self._give(group)
        self.borrower, self._lent_at = group, time.monotonic()
        send(-group, signal.SIGCONT)
        return True

    def take_back_if_unused(self, processes: Iterable[Process]) -> None:
        if not self.borrower or time.monotonic() - self._lent_at < LOAN_SECONDS:
            return
        members = [process for process in processes if process.group == self.borrower]
        # ssh and sudo handle the signal while they ask, and each time would pause themselves and ask again.
        is_asking = any(member.handles(signal.SIGTTIN) for member in members)
        if not members:
            self.restore()
        elif not is_asking and self._modes() == self._own_modes:
            self.take_back()

    def take_back(self) -> None:
        if self.borrower and self._foreground() == self.borrower:
            self._give(self.job)
        self.borrower = None

    def restore(self) -> None:
        """Also after a program that was killed with echo off, or that took the terminal by itself."""
        foreground = self._foreground()
        if foreground and (foreground == self.borrower or (self._was_ours and _has_ended(foreground))):
            self._give(self.job)
            with _from_the_background():
                termios.tcsetattr(self._fd, termios.TCSANOW, self._own_modes)
        self.borrower = None

    def _foreground(self) -> int:
        with suppress(OSError):
            return os.tcgetpgrp(self._fd)
        return 0

    def _modes(self) -> list[Any]:
        with suppress(termios.error):
            return termios.tcgetattr(self._fd)
        return []

    def _give(self, group: int) -> None:
        with _from_the_background():
            os.tcsetpgrp(self._fd, group)


@contextmanager
def _from_the_background() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
    try:
        with suppress(OSError, termios.error):
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _has_ended(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
