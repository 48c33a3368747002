"""Receiving the signals that stop a run."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# Schedulers send these to ask for a checkpoint.
PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)


class Stopped(SystemExit):
    def __init__(self, number: int) -> None:
        self.status = 128 + number
        super().__init__(self.status)


@contextmanager
def raising_on_stop() -> Iterator[None]:
    """For work in our own process: unwind, so that it cleans up."""

    def stop(number: int, _frame: object) -> None:
        raise Stopped(number)

    with _handling(STOP_SIGNALS, stop):
        yield


@contextmanager
def signal_queue(also: Iterable[int] = ()) -> Iterator[Callable[[float | None], list[int]]]:
    """For supervising: yields `wait(timeout)`, which returns the signals received, SIGCHLD among them."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def wait(timeout: float | None) -> list[int]:
        return list(os.read(reader, 4096)) if select.select([reader], [], [], timeout)[0] else []

    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    try:
        with _handling((*STOP_SIGNALS, *PASSED_ON, *also, signal.SIGCHLD), lambda *_: None):
            yield wait
    finally:
        signal.set_wakeup_fd(previous)
        os.close(reader)
        os.close(writer)


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    # What the caller ignores, as nohup does a hang-up, stays ignored.
    wanted = [number for number in numbers if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)
