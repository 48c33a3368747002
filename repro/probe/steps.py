"""Counting a trainer's steps, stopping it after the last, and writing one line for each."""

from __future__ import annotations

import atexit
import math
import os
import time
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, Sequence

from .files import Files
from .health import Health
from .options import MOST_SKIPPED_STEPS, STOPPED
from .state import Probe
from .stream import Stream

if TYPE_CHECKING:
    from .contents import Contents
    from .details import Details
    from .framework import Framework

# Past the first, a line has one fingerprint for all tensors of a kind.
DETAIL_LIMIT_BYTES, LIMIT_BYTES = 64 << 20, 256 << 20


class CompiledStep:
    """What a compiled step leaves behind. Dynamo repeats an assignment after each run of the graph, with no break."""

    framework: Framework
    optimizer: Any = None


class Steps:
    """A step is the outermost call of an optimizer's `step`. Where there is no optimizer, it is a backward pass."""

    def __init__(self, probe: Probe, files: Files, health: Health) -> None:
        self.health = health
        self._probe, self._files, self._limit = probe, files, probe.options.steps
        self.is_full = probe.options.is_full
        self._has_optimizer = False
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.on_last_step: Callable[[], None] = lambda: None
        self._first_states: dict[str, int] = {}
        self._details: Details | None = None
        self.compiled = CompiledStep()
        self._begin()
        os.register_at_fork(after_in_child=self._begin)
        probe.on_job.append(self._begin)
        files.saves.after_a_save = self._after_a_save
        atexit.register(files.saves.settle)
        files.saves.before_a_file = self.catch_up
        atexit.register(probe.even_if_off, self.catch_up)
        if self.is_full:
            self._note_first_states()

    def _begin(self) -> None:
        self._count, self._step_depth, self._backward_depth = self._probe.options.steps_before, 0, 0
        self._has_had_a_backward = self._has_found_a_nan = self._is_under_a_scaler = False
        # The losses that are still to be checked, and how many steps in a row have had one that is not finite.
        self._unchecked: list[Any] = []
        self._bad_steps = 0
        self._stream: Stream | None = None
        self._contents: Contents | None = None
        self._end_details()

    def _note_first_states(self) -> None:
        """A generator that still has this state has not been used."""
        from .random_states import NAMES, digest_of

        def note(module: Any) -> None:
            self._first_states[NAMES[module.__name__]] = digest_of(module)

        for name in NAMES:
            self._probe.after_import(name, note)

    def add_optimizer(self, framework: Framework, optimizer: Any) -> None:
        self._has_optimizer = True
        self._optimizers[id(optimizer)] = optimizer
        self._probe.even_if_off(self.health.begin_training)
        self.in_detail(framework, lambda details: None)

    def in_detail(self, framework: Framework, note: Callable[[Details], None]) -> None:
        """Where the options ask for a step's inputs or values. The first call starts to follow the model."""
        options = self._probe.options
        if options.notes_inputs or (options.level == "modules" and self._count < options.detailed_steps):
            self._probe.safely(lambda: note(self._details_of(framework)))

    def before_clipping(self, framework: Framework) -> None:
        self.in_detail(framework, lambda details: details.before_clipping(list(self._optimizers.values())))

    def before_step(self, framework: Framework, optimizer: Any) -> None:
        if not self._step_depth:
            self.catch_up()
            self._stop_if_due()
            if self.is_full:
                self._probe.safely(lambda: self._contents_of(framework).before_step(optimizer))
                self.in_detail(framework, lambda details: details.before_step(optimizer))
        self._step_depth += 1

    def after_step(self, framework: Framework, optimizer: Any) -> None:
        self._step_depth = max(0, self._step_depth - 1)
        if not self._step_depth and not self._only_makes_its_state(framework, optimizer):
            self._finish(framework, optimizer)

    def _only_makes_its_state(self, framework: Framework, optimizer: Any) -> bool:
        """torch's distributed checkpoints take such a step before they load."""
        return not self._has_had_a_backward and set(self._probe.safely(framework.rates, optimizer) or ()) == {0}

    def backward(self, framework: Framework, losses: Sequence[Any], backward: Callable[[], Any]) -> Any:
        # Activation checkpointing has backward passes of its own inside the trainer's.
        if not self._backward_depth:
            self.catch_up()
            self._probe.even_if_off(self._files.saves.settle)
            self._stop_if_due()
            self._has_had_a_backward = True
            self.health.note_backward(self._count + 1)
            if self._probe.options.checks_losses:
                self._unchecked += self._probe.safely(lambda: list(map(framework.as_loss, losses))) or ()
            if self.is_full:
                self._probe.safely(lambda: self._contents_of(framework).add_losses(losses))
                self.in_detail(framework, lambda details: details.before_backward())
        self._backward_depth += 1
        try:
            result = backward()
        finally:
            self._backward_depth -= 1
            if self._details and not self._backward_depth:
                self._details.is_paused = False
        if not self._backward_depth and not self._has_optimizer:
            self._finish(framework, None)
        return result

    def catch_up(self) -> None:
        """Count a step that was taken inside a compiled graph, where no hook can run."""
        if (optimizer := self.compiled.optimizer) is not None:
            self.compiled.optimizer = None
            self._finish(self.compiled.framework, optimizer)

    def batch(self, framework: Framework, batch: Any) -> None:
        self.catch_up()
        if self._probe.options.parses_only:
            self._stop_if_due()
        self.health.beat()
        if self.is_full:
            self._probe.safely(lambda: self._contents_of(framework).add_batch(batch))

    def scaled_step(self, step: Callable[[], Any]) -> Any:
        """A gradient scaler skips a step whose gradients are not finite, and that is no fault."""
        count, self._is_under_a_scaler = self._count, True
        if not self.health.has_scaler:
            self.health.has_scaler = True
            self._probe.safely(self._probe.events.write, {"event": "scaler"})
        try:
            result = step()
        finally:
            self._is_under_a_scaler = False
        if self._count == count:
            self._probe.safely(self._check_losses, count + 1)
            if self._contents:
                self._contents.forget_losses()
        return result

    def _check_losses(self, step: int) -> None:
        losses, self._unchecked = [float(loss) for loss in self._unchecked if loss is not None], []
        self._bad_steps = 0 if all(map(math.isfinite, losses)) else self._bad_steps + 1
        if self._bad_steps >= (MOST_SKIPPED_STEPS if self.health.has_scaler else 1):
            self.health.note_nan(step)

    def _contents_of(self, framework: Framework) -> Contents:
        if not self._contents or self._contents.framework is not framework:
            from .contents import Contents

            self._contents = Contents(framework, self._probe.options.notes_inputs)
            self._end_details()
        return self._contents

    def _details_of(self, framework: Framework) -> Details:
        contents = self._contents_of(framework)
        if not self._details:
            from .details import Details

            self._details = Details(self._probe, contents)
        return self._details

    def _end_details(self) -> None:
        if self._details:
            self._details.end()
            self._details = None

    def _stop_if_due(self) -> None:
        """As the next step begins, so that the last one has been logged, and saved if the trainer saves it."""
        if self._probe.options.parses_only or (self._limit and self._count >= self._limit):
            with suppress(OSError):
                os.close(os.open(os.path.join(self._probe.options.folder, STOPPED), os.O_WRONLY | os.O_CREAT, 0o666))
            raise SystemExit(0)

    def _finish(self, framework: Framework, optimizer: Any) -> None:
        self._count += 1
        self._probe.safely(self._write_step, framework, optimizer)
        self._probe.even_if_off(self.health.note_step, self._count)
        if self._unchecked:
            self._probe.safely(self._check_losses, self._count)
        is_killed, saves = self._count == self._probe.options.kill_at_step, self._files.saves
        if is_killed and self._probe.options.awaits_saves:
            saves.await_background()
        self._probe.even_if_off(saves.go_on)
        if is_killed:
            self._kill()
        if self._count == self._limit:
            self.on_last_step()

    def _after_a_save(self, number: int) -> None:
        if number == self._probe.options.kill_at_save:
            self._kill()

    def _kill(self) -> None:
        from .resuming import end_as_if_killed

        end_as_if_killed(self._probe)

    def _write_step(self, framework: Framework, optimizer: Any) -> None:
        if not self._stream:
            self._stream = self._probe.new_stream("steps")
            taken = None if optimizer is None else framework.steps_taken(optimizer)
            start = {
                **framework.place(),
                "job": self._probe.job,
                "attempt": self._probe.options.attempt,
                "rng": self._first_states,
                "earlier_steps": taken and taken - 1,
            }
            self._stream.write({"event": "start", **start})
            self._files.note_those_in_use()
        if (size := self._stream.size()) > LIMIT_BYTES:
            self._probe.switch_off(f"its stream reached {LIMIT_BYTES >> 20} MiB at step {self._count}")
            return
        rates = [] if optimizer is None else framework.rates(optimizer)
        step: dict[str, Any] = {"step": self._count, "time": round(time.time(), 4), "lr": rates}
        if self.is_full:
            step.update(self._contents_of(framework).of_step(optimizer, size < DETAIL_LIMIT_BYTES))
            self._note_the_first_nan(framework, optimizer, step["loss"])
        if self._details:
            step["inputs"] = self._details.inputs.of_step()
            if values := self._details.values_of_step(optimizer):
                self._stream.write({"values_of": self._count, **values})
            options = self._probe.options
            if not options.notes_inputs and (self._count >= options.detailed_steps or size > DETAIL_LIMIT_BYTES):
                self._end_details()
        self._stream.write(step)

    def _note_the_first_nan(self, framework: Framework, optimizer: Any, losses: Sequence[float]) -> None:
        found = None if self._has_found_a_nan else self._contents_of(framework).first_not_finite(optimizer, losses)
        # A fused optimizer is called also for a step that it skips.
        if found and (found[0] == "parameter" or not self._is_under_a_scaler):
            self._has_found_a_nan = True
            place = {"step": self._count, "rank": framework.place()["rank"]}
            self._probe.events.write({"event": "not-finite", **place, "what": found[0], "name": found[1]})
            if self._probe.options.checks_losses:
                self.health.note_nan(self._count)
