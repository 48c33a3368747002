"""What the runner needs to tell a hang or a crash: this process's progress, its stacks on request, and its last error.

A process registers by a file that it keeps open. The runner signals only one that still has that file, and the signal
is one that a process ignores unless it has a handler.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import faulthandler
import json
import os
import struct
import sys
import time
from collections import deque
from typing import Any

from .state import Probe, rank_by_variables

SIGNAL = _signal.SIGURG
# When it last made progress, its steps, their usual seconds, whether it has a gradient scaler, and its first NaN step.
BEAT = struct.Struct("<dqdqq")
_MOST_INTERVALS, _MOST_FRAMES, _LONGEST_MESSAGE = 21, 8, 2000


class Health:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._errors = probe.new_stream("errors", is_private=True)
        self.has_scaler = False
        self._begin()

    def _begin(self) -> None:
        self._page: Any = None
        self._intervals: deque[float] = deque(maxlen=_MOST_INTERVALS)
        self._step, self._stepped_at, self._usual, self._nan_step = 0, 0.0, 0.0, 0

    def path(self, ending: str) -> str:
        return os.path.join(self._probe.options.private, f"{self._probe.options.launch}-{os.getpid()}.{ending}")

    def install(self) -> None:
        # On another node, the folder is not there.
        if os.access(self._probe.options.private, os.W_OK):
            self._probe.safely(self._register, False)
            os.register_at_fork(after_in_child=lambda: self._probe.safely(self._register, True))

    def _register(self, is_forked: bool) -> None:
        self._begin()
        descriptor = os.open(self.path("stack"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        faulthandler.register(SIGNAL, descriptor, all_threads=True, chain=True)
        world = os.environ.get("WORLD_SIZE", "")
        place = {"rank": rank_by_variables(), "world": int(world) if world.isdecimal() else None}
        header = {"descriptor": descriptor, "parent": os.getppid(), "is_forked": is_forked, **place}
        os.write(descriptor, json.dumps(header).encode() + b"\n")

    def begin_training(self) -> None:
        """From now on, a process that only prints counts as stalled."""
        if self._page is None and os.path.exists(self.path("stack")):
            import mmap

            with open(self.path("beat"), "w+b", 0) as file:
                file.write(bytes(BEAT.size))
                self._page = mmap.mmap(file.fileno(), BEAT.size)
        self.beat()

    def beat(self) -> None:
        if self._page is not None:
            BEAT.pack_into(self._page, 0, time.time(), self._step, self._usual, self.has_scaler, self._nan_step)

    def note_step(self, step: int) -> None:
        now = time.monotonic()
        if self._stepped_at:
            self._intervals.append(now - self._stepped_at)
            self._usual = sorted(self._intervals)[len(self._intervals) // 2]
        self._step, self._stepped_at = step, now
        self.begin_training()

    def note_nan(self, step: int) -> None:
        self._nan_step = self._nan_step or step
        self.beat()

    def note_error(self, kind: type, error: BaseException, trace: Any) -> None:
        """One that ends the process."""
        import traceback

        if os.access(self._probe.options.private, os.W_OK):
            frames = "".join(traceback.format_tb(trace)[-_MOST_FRAMES:]).splitlines()
            message = "".join(traceback.format_exception_only(kind, error)).strip()[:_LONGEST_MESSAGE]
            event = {"time": time.time(), "rank": current_rank(), "message": message, "context": frames}
            self._errors.write({"event": "error", **event})


def current_rank() -> int | None:
    """None for a process that is not one of several."""
    group = getattr(sys.modules.get("torch"), "distributed", None)
    if group and group.is_available() and group.is_initialized():
        return int(group.get_rank())
    return rank_by_variables() if "WORLD_SIZE" in os.environ or "PADDLE_TRAINER_ID" in os.environ else None
