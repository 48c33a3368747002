"""Running in two processes, so that one can clean up when the other is killed outright."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from repro.errors import guarded
from repro.run.process_tree import ProcessTree, end_with_parent, send
from repro.run.signals import PASSED_ON, STOP_SIGNALS
from repro.run.stopping import POLL_SECONDS, Stop
from repro.run.terminal import ASKING, LOAN_SECONDS, Terminal, controlling_terminal, leave_the_job, suspend_self

_CLEAN_UP_SECONDS = 5
_SUSPENDING = (signal.SIGTSTP, *ASKING)


def with_watchdog(work: Callable[[], int]) -> int:
    """`work` runs in a child. If we are killed, it gets SIGTERM and stops the run in good order.

    Signals and the terminal are left as they were.
    """
    _flush()
    with controlling_terminal() as terminal, ProcessTree() as tree:
        wanted = (*STOP_SIGNALS, *PASSED_ON, *(_SUSPENDING if terminal else ()))
        waited = {signal.SIGCHLD, *(number for number in wanted if signal.getsignal(number) != signal.SIG_IGN)}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, waited)
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            tree.leader = child = os.fork() or _be_the_child(work, mask, has_terminal=bool(terminal))
            status = _Relay(child, waited, terminal, tree).until_it_ends()
            if status < 0:
                stop = Stop(tree.living, child)
                stop.begin(signal.SIGTERM)
                stop.finish(_CLEAN_UP_SECONDS, _wait_for)
            return 128 - status if status < 0 else status
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL if on_child is None else on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Relay:
    """Passes our signals to the child, and lends it the terminal, as for a breakpoint in a recipe."""

    def __init__(self, child: int, waited: set[signal.Signals], terminal: Terminal | None, tree: ProcessTree) -> None:
        self._child, self._waited, self._terminal, self._tree = child, waited, terminal, tree
        self._is_asking = False

    def until_it_ends(self) -> int:
        while True:
            changed, status = os.waitpid(self._child, os.WNOHANG | os.WUNTRACED)
            if changed and not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            if self._terminal:
                self._share(self._terminal, os.WSTOPSIG(status) if changed else 0)
            self._pass_on(self._next_signal())

    def _share(self, terminal: Terminal, paused_by: int) -> None:
        if paused_by == signal.SIGTSTP and terminal.borrower:
            terminal.take_back()
            send(-terminal.job, paused_by)
        elif paused_by in ASKING or self._is_asking:
            self._is_asking = not terminal.lend(self._child)
            if self._is_asking and paused_by:
                send(-terminal.job, paused_by)
        elif terminal.borrower:
            terminal.take_back_if_unused(self._tree.in_our_session().values())

    def _next_signal(self) -> int:
        if self._is_asking or (self._terminal and self._terminal.borrower):
            received = signal.sigtimedwait(self._waited, LOAN_SECONDS)
            return received.si_signo if received else signal.SIGCHLD
        return signal.sigwait(self._waited)

    def _pass_on(self, number: int) -> None:
        if number in _SUSPENDING:
            os.kill(self._child, signal.SIGTSTP)
            suspend_self(number)
        elif number != signal.SIGCHLD:
            os.kill(self._child, number)
        if number in STOP_SIGNALS or (number in _SUSPENDING and not self._is_asking):
            send(-self._child, signal.SIGCONT)


def _be_the_child(work: Callable[[], int], mask: set[int | signal.Signals], has_terminal: bool) -> int:
    status = 1
    try:
        # Out of reach of a signal to the caller's whole group.
        if has_terminal:
            leave_the_job()
            # So that we can write to the terminal after `stty tostop`.
            mask = {*mask, signal.SIGTTOU}
        else:
            os.setsid()
        end_with_parent()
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


def _flush() -> None:
    with suppress(OSError):
        sys.stdout.flush()


def _wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return holds
