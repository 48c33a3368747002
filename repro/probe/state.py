"""The probe's state in one process. A failure of ours switches it off, and never reaches the trainer."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
import time
from contextlib import suppress
from typing import Any, Callable

from .imports import AfterImport
from .options import Options
from .stream import Stream

_HERE = os.path.dirname(os.path.abspath(__file__))
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PADDLE_TRAINER_ID")
_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/")
# More ranks than any node has.
_RANKS_OF_A_NODE = 1024


class Probe:
    def __init__(self, options: Options) -> None:
        self.options, self.is_on = options, options.level != "off"
        self.imports = AfterImport()
        self.accumulation = options.accumulation
        # The number of the job of a Hydra multirun that is running, and what is called as one begins.
        self.job: int | None = None
        self.on_job: list[Callable[[], None]] = []
        # Forked workers add to the events of their parent.
        self.events = self.new_stream("events")

    def new_stream(self, kind: str, is_private: bool = False) -> Stream:
        return Stream(self.new_path(kind, is_private))

    def new_path(self, kind: str, is_private: bool = False) -> str:
        name = f"{self.options.launch}-{time.time_ns()}-{os.getpid()}.{kind}"
        return os.path.join(self.options.private if is_private else self.options.folder, name)

    def safely(self, work: Callable[..., Any], *args: Any) -> Any:
        """None where the probe is off, or has just failed."""
        return self.even_if_off(work, *args) if self.is_on else None

    def even_if_off(self, work: Callable[..., Any], *args: Any) -> Any:
        """For what a stall and a restart are judged by, which must outlast a full stream."""
        try:
            return work(*args)
        except Exception as error:
            if _is_from_a_signal_handler(error):
                raise
            self.switch_off(f"{type(error).__name__}: {error}")
            return None

    def switch_off(self, reason: str) -> None:
        if self.is_on:
            self.is_on = False
            # The store may be what has failed.
            event = {"event": "off", "rank": rank_by_variables(), "reason": reason[:500]}
            for stream in (self.events, self.new_stream("events", is_private=True)):
                with suppress(OSError):
                    stream.write(event)

    def after_import(self, name: str, action: Callable[[Any], None]) -> None:
        def act(module: Any) -> None:
            try:
                action(module)
            except Exception as error:
                if _is_from_a_signal_handler(error):
                    raise
                self.switch_off(f"with this {name}, {type(error).__name__}: {error}")

        self.imports.add(name, act)


def _is_from_a_signal_handler(error: Exception) -> bool:
    """The trainer's handler runs wherever the signal arrives, also inside the probe, and what it raises is its own."""
    handlers = (_signal.getsignal(number) for number in _signal.valid_signals())
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code not in codes:
        trace = trace.tb_next
    return trace is not None


def rank_by_variables() -> int:
    """Lightning sets only the local rank, and the node's."""
    numbers = {name: int(value) for name, value in os.environ.items() if value.isdecimal() and len(value) < 10}
    for name in _RANK_VARIABLES:
        if name in numbers:
            return numbers[name]
    if numbers.get("LOCAL_RANK") or numbers.get("NODE_RANK"):
        return numbers.get("NODE_RANK", 0) * _RANKS_OF_A_NODE + numbers.get("LOCAL_RANK", 0)
    return numbers.get("SLURM_PROCID", 0)


def is_library(path: str) -> bool:
    """Python's own files, installed packages, and ours."""
    is_ours = path.startswith((os.path.dirname(os.__file__) + "/", _HERE + "/", "<"))
    return is_ours or any(folder in path for folder in _LIBRARY_FOLDERS)


def short_calling_line() -> str | None:
    """Return it from the working directory, since a stream outlasts the mirror in which a test may run."""
    line = calling_line()
    return line and os.path.relpath(line)


def calling_line() -> str | None:
    """The innermost that is the trainer's own."""
    frame: Any = sys._getframe(1)
    while frame and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{os.path.abspath(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else None
