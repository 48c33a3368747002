"""Making a program in another process group behave as part of the user's job: prompts, Ctrl-C, Ctrl-Z and `fg`."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from repro import messages
from repro.run.process_tree import Processes, ProcessTree, send
from repro.run.signals import PASSED_ON
from repro.run.terminal import ASKING, LOAN_SECONDS, Terminal, ask_when_needed, suspend_self

JOB_SIGNALS = (signal.SIGTSTP, signal.SIGCONT)
_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
# A listener needs a moment to show a key that was pressed just before the terminal was taken back.
_LATE_SECONDS = 1


class JobControl:
    def __init__(self, terminal: Terminal, tree: ProcessTree) -> None:
        self._terminal, self._tree = terminal, tree
        self._listeners: dict[int, _Listener] = {}
        self._had_terminal_at: dict[int, float] = {}
        # Groups that wait for the terminal, and groups that Ctrl-Z has paused.
        self._waiting: set[int] = set()
        self._paused: set[int] = set()
        self._is_stopping = False

    @property
    def is_held_up(self) -> bool:
        return bool(self._waiting or self._paused)

    def limit(self, seconds: float) -> float:
        """How long the next call of `update` may be put off."""
        return min(seconds, LOAN_SECONDS) if self._terminal.borrower else seconds

    def update(self, received: Sequence[int]) -> list[tuple[int, int]]:
        """Gives each signal that the terminal has sent to a group of the program in our place, with that group."""
        for number in received:
            if number == signal.SIGTSTP:
                self._pause()
            elif number == signal.SIGCONT:
                self._resume()
        processes = self._tree.in_our_session()
        groups = {process.group for process in processes.values()}
        sent = self._hear_listeners(groups)
        self._waiting &= groups
        if not self._paused:
            self._listen_in(groups)
            self._share_terminal(processes)
        return sent

    def expect_the_end(self) -> None:
        """The run is being stopped, so we must not be suspended."""
        self._is_stopping = True
        self._resume()

    def close(self) -> None:
        self._resume()
        for group in list(self._listeners):
            self._remove(group)

    def _pause(self) -> None:
        self._terminal.take_back()
        for process in self._tree.living().values():
            if process.group not in self._paused:
                self._paused.add(process.group)
                # The kernel drops SIGTSTP for a group such as that of torchrun's worker, which no shell controls.
                send(-process.group, signal.SIGTSTP if process.session == os.getsid(0) else signal.SIGSTOP)
        # Otherwise the watchdog is suspended in our place.
        if self._terminal.job == os.getpgrp():
            suspend_self(signal.SIGTSTP)
            self._resume()

    def _resume(self) -> None:
        for group in self._paused - self._waiting:
            send(-group, signal.SIGCONT)
        self._paused.clear()

    def _hear_listeners(self, groups: set[int]) -> list[tuple[int, int]]:
        if self._terminal.borrower:
            self._had_terminal_at[self._terminal.borrower] = time.monotonic()
        sent = []
        for group, listener in list(self._listeners.items()):
            number = self._remove(group) if group not in groups or listener.has_ended() else listener.paused_by()
            had_terminal = time.monotonic() - self._had_terminal_at.get(group, -_LATE_SECONDS) < _LATE_SECONDS
            if number in ASKING:
                self._ask_for(group)
            elif number == signal.SIGTSTP and had_terminal and not self._paused:
                self._terminal.take_back()
                send(-self._terminal.job, number)
            elif number in _FROM_THE_TERMINAL and had_terminal:
                sent.append((number, group))
        return sent

    def _ask_for(self, group: int) -> None:
        if self._terminal.lend(group):
            self._had_terminal_at[group] = time.monotonic()
        elif group not in self._waiting:
            self._waiting.add(group)
            if not self._is_stopping:
                messages.note("repro: the run waits for the terminal; bring it to the foreground with `fg`")
                send(-self._terminal.job, signal.SIGTTIN)

    def _listen_in(self, groups: set[int]) -> None:
        for group in groups - self._listeners.keys():
            # The group may have ended meanwhile.
            with suppress(OSError, subprocess.SubprocessError):
                self._listeners[group] = listener = _Listener(group)
                self._tree.others.add(listener.pid)
                # A process that has asked already asks again.
                send(-group, signal.SIGCONT)

    def _share_terminal(self, processes: Processes) -> None:
        self._waiting = {group for group in self._waiting if not self._terminal.lend(group)}
        borrower = self._terminal.borrower
        is_paused = any(process.is_paused for process in processes.values() if process.group == borrower)
        if borrower and is_paused and not self._has_news(borrower):
            # A program with a handler, such as ssh, may pause itself after the group has been continued.
            self._terminal.lend(borrower)
        self._terminal.take_back_if_unused(processes.values())

    def _has_news(self, group: int) -> bool:
        return group in self._listeners and self._listeners[group].has_news()

    def _remove(self, group: int) -> int:
        listener = self._listeners.pop(group)
        self._tree.others.discard(listener.pid)
        return listener.end()


class _Listener:
    """An idle child of ours in a group. Its status shows what the terminal has sent to that group."""

    def __init__(self, group: int) -> None:
        def prepare() -> None:
            ask_when_needed()
            for number in (signal.SIGTERM, *PASSED_ON):
                signal.signal(number, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.setpgid(0, group)

        self._process = subprocess.Popen(
            ["/bin/sh", "-c", "read line", "repro-terminal"],
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=prepare,
        )
        self.pid = self._process.pid

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def has_news(self) -> bool:
        return bool(os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT))

    def paused_by(self) -> int:
        """Each signal is given once."""
        with suppress(ChildProcessError):
            if change := os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG):
                return change.si_status
        return 0

    def end(self) -> int:
        """Gives the signal that has ended it, if any."""
        self._process.send_signal(signal.SIGCONT)
        self._process.communicate()
        return max(0, -self._process.returncode)
