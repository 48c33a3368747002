"""Counting a trainer's steps, stopping it after the last, and writing one line for each."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, Sequence

from .files import Files
from .options import STOPPED
from .state import Probe
from .stream import Stream

if TYPE_CHECKING:
    from .contents import Contents, Framework

# Past the first, a line has one fingerprint for all tensors of a kind.
DETAIL_LIMIT_BYTES, LIMIT_BYTES = 64 << 20, 256 << 20


class Steps:
    """A step is the outermost call of an optimizer's `step`. Where there is no optimizer, it is a backward pass."""

    def __init__(self, probe: Probe, files: Files) -> None:
        self._probe, self._files, self._limit = probe, files, probe.options.steps
        self.is_full = probe.options.level == "full"
        self.has_optimizer = False
        self.on_last_step: Callable[[], None] = lambda: None
        self._first_states: dict[str, int] = {}
        self._begin()
        os.register_at_fork(after_in_child=self._begin)
        if self.is_full:
            self._note_first_states()

    def _begin(self) -> None:
        self._count = self._step_depth = self._backward_depth = 0
        self._stream: Stream | None = None
        self._contents: Contents | None = None

    def _note_first_states(self) -> None:
        """A generator that still has this state has not been used."""
        from .random_states import NAMES, digest_of

        def note(module: Any) -> None:
            self._first_states[NAMES[module.__name__]] = digest_of(module)

        for name in NAMES:
            self._probe.after_import(name, note)

    def before_step(self, framework: Framework, optimizer: Any) -> None:
        if not self._step_depth:
            self._stop_if_due()
            if self.is_full:
                self._probe.safely(lambda: self._contents_of(framework).before_step(optimizer))
        self._step_depth += 1

    def after_step(self, framework: Framework, optimizer: Any) -> None:
        self._step_depth = max(0, self._step_depth - 1)
        if not self._step_depth:
            self._finish(framework, optimizer)

    def backward(self, framework: Framework, losses: Sequence[Any], backward: Callable[[], Any]) -> Any:
        # Activation checkpointing has backward passes of its own inside the trainer's.
        if not self._backward_depth:
            self._stop_if_due()
            if self.is_full:
                self._probe.safely(lambda: self._contents_of(framework).add_losses(losses))
        self._backward_depth += 1
        try:
            result = backward()
        finally:
            self._backward_depth -= 1
        if not self._backward_depth and not self.has_optimizer:
            self._finish(framework, None)
        return result

    def batch(self, framework: Framework, batch: Any) -> None:
        if self._probe.options.parses_only:
            self._stop_if_due()
        self._probe.safely(lambda: self._contents_of(framework).add_batch(batch))

    def _contents_of(self, framework: Framework) -> Contents:
        if not self._contents or self._contents.framework is not framework:
            from .contents import Contents

            self._contents = Contents(framework)
        return self._contents

    def _stop_if_due(self) -> None:
        """As the next step begins, so that the last one has been logged, and saved if the trainer saves it."""
        if self._probe.options.parses_only or (self._limit and self._count >= self._limit):
            with suppress(OSError):
                os.close(os.open(os.path.join(self._probe.options.folder, STOPPED), os.O_WRONLY | os.O_CREAT, 0o666))
            raise SystemExit(0)

    def _finish(self, framework: Framework, optimizer: Any) -> None:
        self._count += 1
        self._probe.safely(self._write_step, framework, optimizer)
        if self._count == self._limit:
            self.on_last_step()

    def _write_step(self, framework: Framework, optimizer: Any) -> None:
        if not self._stream:
            self._stream = self._probe.new_stream("steps")
            self._stream.write({"event": "start", **framework.place(), "rng": self._first_states})
            self._files.note_those_in_use()
        if (size := self._stream.size()) > LIMIT_BYTES:
            self._probe.switch_off(f"its stream reached {LIMIT_BYTES >> 20} MiB at step {self._count}")
            return
        rates = [] if optimizer is None else framework.rates(optimizer)
        step = {"step": self._count, "time": round(time.time(), 4), "lr": rates}
        if self.is_full:
            step.update(self._contents_of(framework).of_step(optimizer, size < DETAIL_LIMIT_BYTES))
        self._stream.write(step)
