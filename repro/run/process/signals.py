"""Receiving the signals that are meant for a run."""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from repro.trace.process_tree import Process
from repro.trace.witness import FORWARDED, STOP_SIGNALS

# A signal to our group comes twice within this time: once directly, and once through the watchdog.
_REPEAT_SECONDS = 1


class Stopped(SystemExit):
    def __init__(self, number: int) -> None:
        self.status = 128 + number
        super().__init__(self.status)


@contextmanager
def raising_on_stop() -> Iterator[None]:
    """Unwind the work of our own process at a signal, so that it cleans up."""
    raised_at = -float(_REPEAT_SECONDS)

    def stop(number: int, _frame: object) -> None:
        nonlocal raised_at
        if time.monotonic() - raised_at > _REPEAT_SECONDS:
            raised_at = time.monotonic()
            raise Stopped(number)

    with _handling(set(STOP_SIGNALS) - ignored_signals(), stop):
        yield


def ignored_signals() -> set[int]:
    """Return those that the caller ignores, as nohup does a hang-up."""
    return {number for number in FORWARDED if signal.getsignal(number) == signal.SIG_IGN}


# Taken before we set a handler of our own.
_IS_UNDER_NOHUP = signal.SIGHUP in ignored_signals()


def is_detached(process: Process) -> bool:
    """Tell whether the job has started it with `setsid`, `nohup` or the like, so that it is meant to live on."""
    return process.session != os.getsid(0) or (process.ignores(signal.SIGHUP) and not _IS_UNDER_NOHUP)


@contextmanager
def signal_queue() -> Iterator[Callable[[float], list[int]]]:
    """Yield `wait(timeout)`, which returns the signals received, SIGCHLD among them."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def wait(timeout: float) -> list[int]:
        return list(os.read(reader, 4096)) if select.select([reader], [], [], timeout)[0] else []

    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    try:
        with _handling((*FORWARDED, signal.SIGCHLD), lambda *_: None):
            yield wait
    finally:
        signal.set_wakeup_fd(previous)
        os.close(reader)
        os.close(writer)


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)
