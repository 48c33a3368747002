"""Running in two processes, so that one can clean up when the other is killed outright."""

from __future__ import annotations

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from repro.errors import guarded
from repro.run.process_tree import ProcessTree, end_with_parent
from repro.run.signals import PASSED_ON, STOP_SIGNALS

_CLEAN_UP_SECONDS = 5


def with_watchdog(work: Callable[[], int]) -> int:
    """`work` runs in a child. If we are killed, it gets SIGTERM and stops the run in good order."""
    forwarded = {number for number in (*STOP_SIGNALS, *PASSED_ON) if signal.getsignal(number) != signal.SIG_IGN}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*forwarded, signal.SIGCHLD})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        with ProcessTree() as tree:
            child = os.fork() or _be_the_child(work, mask)
            while not (ended := os.waitpid(child, os.WNOHANG))[0]:
                if (number := signal.sigwait({*forwarded, signal.SIGCHLD})) != signal.SIGCHLD:
                    os.kill(child, number)
            status = os.waitstatus_to_exitcode(ended[1])
            if status < 0:
                _end_all(tree)
            return 128 - status if status < 0 else status
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _be_the_child(work: Callable[[], int], mask: set[int | signal.Signals]) -> int:
    status = 1
    try:
        # Out of reach of a signal to the caller's whole group.
        os.setsid()
        end_with_parent()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        status = guarded(work)
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)


def _end_all(tree: ProcessTree) -> None:
    began = time.monotonic()
    while (living := tree.living(waited_elsewhere=0)) and (spent := time.monotonic() - began) < 2 * _CLEAN_UP_SECONDS:
        for pid in living if spent > _CLEAN_UP_SECONDS or spent < 0.05 else ():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL if spent > _CLEAN_UP_SECONDS else signal.SIGTERM)
        time.sleep(0.1)
