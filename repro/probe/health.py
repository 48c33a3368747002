"""What the runner needs to tell a hang or a crash: this process's progress, its stack on request, and its last error.

A process registers by a file that it keeps open.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import json
import os
import struct
import sys
import time
from _thread import get_ident
from collections import deque
from contextlib import suppress
from typing import Any, Callable, Sequence

from .hidden_thread import start_hidden_thread
from .stacks import StackAnswers
from .state import Probe, is_library, rank_by_variables

# A process ignores it unless it has a handler.
SIGNAL = _signal.SIGURG
# The fields are those of the runner's `Beat`.
BEAT = struct.Struct("<dqdqqqqq")
_MOST_INTERVALS, _LONGEST_MESSAGE = 21, 2000


class Health:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._errors = probe.new_stream("errors", is_private=True)
        self.has_scaler = False
        self._look: Callable[[], None] = lambda: None
        self._begin()

    def _begin(self) -> None:
        self._page: Any = None
        self._intervals: deque[float] = deque(maxlen=_MOST_INTERVALS)
        self._step, self._stepped_at, self._usual, self._nan_step = 0, 0.0, 0.0, 0
        self._begun = self._passes = self._batches = 0
        self._main_thread, self._has_a_thread = get_ident(), False

    def path(self, ending: str, pid: int = 0) -> str:
        name = f"{self._probe.options.launch}-{pid or os.getpid()}.{ending}"
        return os.path.join(self._probe.options.private, name)

    def install(self, look: Callable[[], None]) -> None:
        """`look` is called several times a second, from the hidden thread."""
        self._look = look
        # On another node, the folder is not there.
        if os.access(self._probe.options.private, os.W_OK):
            self._probe.safely(self._register, False)
            self._probe.safely(self._start_the_thread)
            os.register_at_fork(after_in_child=self._after_a_fork)

    def _after_a_fork(self) -> None:
        self._begin()
        # A child that is about to start a program, or to enter a namespace, must have no second thread.
        caller = sys._getframe().f_back
        if caller and caller.f_globals.get("__name__", "").startswith(("multiprocess", "billiard")):
            self._probe.even_if_off(self._register, True)
            self._probe.even_if_off(self._start_the_thread)

    def _register(self, is_forked: bool) -> None:
        descriptor = os.open(self.path("stack"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        if self._probe.options.may_be_signalled:
            import faulthandler

            faulthandler.register(SIGNAL, descriptor, all_threads=True, chain=True)
        world = os.environ.get("WORLD_SIZE", "")
        place = {"rank": rank_by_variables(), "world": int(world) if world.isdecimal() else None}
        header = {"descriptor": descriptor, "parent": os.getppid(), "is_forked": is_forked, **place}
        os.write(descriptor, json.dumps(header).encode() + b"\n")

    def _start_the_thread(self) -> None:
        self._has_a_thread = True
        answers = StackAnswers(self._probe.options.private, self.path("answer"), self._main_thread)
        start_hidden_thread([answers.look, self._look])

    def step_of_the_trainer(self) -> tuple[int, bool]:
        """Return the last step, and whether it is that of our parent, for whom we may be saving."""
        if self._page is None:
            with suppress(OSError, struct.error), open(self.path("beat", os.getppid()), "rb") as file:
                return BEAT.unpack(file.read())[1] or self._probe.options.steps_before, True
        return self._step or self._probe.options.steps_before, False

    def begin_training(self) -> None:
        """From now on, a process that only prints counts as stalled."""
        if self._page is None and os.access(self._probe.options.private, os.W_OK):
            import mmap

            if not self._has_a_thread:
                self._register(True)
                self._start_the_thread()
            with open(self.path("beat"), "w+b", 0) as file:
                file.write(bytes(BEAT.size))
                self._page = mmap.mmap(file.fileno(), BEAT.size)
        self.beat()

    def beat(self) -> None:
        if self._page is not None:
            state = self._step, self._usual, self.has_scaler, self._nan_step, max(self._begun, self._step)
            BEAT.pack_into(self._page, 0, time.time(), *state, self._passes, self._batches)

    def note_batch(self) -> None:
        self._batches += 1
        self.beat()

    def note_backward(self, step: int) -> None:
        self._begun = step
        self._passes += 1
        self.beat()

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
        # An import may call `eval`, after which Python no longer dies of the SIGINT, and a script would go on.
        if issubclass(kind, KeyboardInterrupt):
            return
        import traceback

        if os.access(self._probe.options.private, os.W_OK):
            frames = _telling_frames(traceback.extract_tb(trace))
            lines = traceback.format_exception_only(kind, error)
            if cause := error.__cause__:
                lines += ["from ", *traceback.format_exception_only(type(cause), cause)]
            message = "".join(lines).strip()[:_LONGEST_MESSAGE]
            event = {"time": time.time(), "rank": current_rank(), "message": message, "context": frames}
            self._errors.write({"event": "error", **event})


def _telling_frames(frames: Sequence[Any]) -> list[str]:
    """The user's last two, the call that they made, and where it failed. The log has them all."""
    frames = [frame for frame in frames if os.path.dirname(frame.filename) != os.path.dirname(__file__)]
    own = [at for at, frame in enumerate(frames) if not is_library(frame.filename)][-2:]
    kept = sorted({*own, *(at + 1 for at in own[-1:]), len(frames) - 1} & set(range(len(frames))))
    places = (frames[at] for at in kept)
    texts = (f'  File "{one.filename}", line {one.lineno}, in {one.name}\n    {one.line}' for one in places)
    return [line[:200] for text in texts for line in text.splitlines() if line.strip()]


def current_rank() -> int | None:
    """None for a process that is not one of several."""
    group = getattr(sys.modules.get("torch"), "distributed", None)
    if group and group.is_available() and group.is_initialized():
        return int(group.get_rank())
    return rank_by_variables() if "WORLD_SIZE" in os.environ or "PADDLE_TRAINER_ID" in os.environ else None
