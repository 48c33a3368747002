"""Counting a trainer's steps, and stopping it after the last."""

from __future__ import annotations

import atexit
import math
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, Sequence

from .engine import Engine
from .files import Files
from .health import Health
from .optimizers import Optimizers
from .options import MOST_SKIPPED_STEPS, STOPPED
from .state import Probe
from .step_writer import StepWriter

if TYPE_CHECKING:
    from .details import Details
    from .framework import Framework
    from .schema import Update
    from .transfers import Transfers

# A test waits so many backward passes for the first step.
_MOST_PASSES = 2048


class CompiledStep:
    """What a compiled step leaves behind. Dynamo repeats an assignment after each run of the graph, with no break."""

    framework: Framework
    engine_of: Callable[[Any], Engine]
    optimizer: Any = None


class Steps:
    """A step is all the updates that follow one backward pass. Where there is no optimizer, it is the pass itself."""

    def __init__(self, probe: Probe, files: Files, health: Health) -> None:
        self.health = health
        self._probe, self.files = probe, files
        self.is_full = probe.options.is_full
        self._optimizers = Optimizers()
        self.on_last_step: Callable[[], None] = lambda: None
        # It is asked after each step of a run that has no limit, and may give one.
        self.find_a_limit: Callable[[Update], int | None] = lambda update: None
        self.transfers: Transfers | None = None
        self._first_states: dict[str, int] = {}
        self.compiled = CompiledStep()
        self.writer = StepWriter(probe, self._optimizers, self._first_states)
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
        self.count, self._step_depth, self._backward_depth = self._probe.options.steps_before, 0, 0
        self._has_trained = self._is_consuming = False
        self._limit = self._probe.options.steps
        # The first weight of each update since the last backward pass, by its id.
        self._updated: set[int] = set()
        # The updates of this step and of the one before, and all the calls of an optimizer.
        self._updates = self._usual_updates = self._calls = 0
        # The losses that are still to be checked, and how many steps in a row have had one that is not finite.
        self._unchecked: list[Any] = []
        self._bad_steps = 0
        self.writer.end_details()
        self.writer = StepWriter(self._probe, self._optimizers, self._first_states)

    def _note_first_states(self) -> None:
        """A generator that still has this state has not been used."""
        from .random_states import NAMES, digest_of

        def note(module: Any) -> None:
            self._first_states[NAMES[module.__name__]] = digest_of(module)

        for name in NAMES:
            self._probe.after_import(name, note)

    def add_optimizer(self, framework: Framework, optimizer: Any, engine_of: Callable[[Any], Engine]) -> None:
        self._probe.even_if_off(self._optimizers.add, optimizer, engine_of)
        self._probe.even_if_off(self.health.begin_training)
        self.in_detail(framework, lambda details: None)

    def in_detail(self, framework: Framework, note: Callable[[Details], None]) -> None:
        self.writer.in_detail(framework, self.count, note)

    def before_clipping(self, framework: Framework, limit: Any) -> None:
        # An engine that clips inside its step has been asked for the gradients already.
        if not self._step_depth or not self._is_consuming:
            self.in_detail(framework, lambda details: details.before_clipping(self._optimizers.engines(), limit))

    def step(self, framework: Framework, engine: Engine, update: Callable[[], Any]) -> Any:
        """Make an update through a function that a stack's Engine has wrapped."""
        self.before_step(framework, engine)
        try:
            result = update()
        except BaseException:
            self.abandon_steps(1)
            raise
        engine.result = result
        self.after_step(framework, engine)
        return result

    def abandon_steps(self, count: int) -> None:
        """So many updates have ended with an exception, which the trainer may catch."""
        self._step_depth = max(0, self._step_depth - count)

    def before_step(self, framework: Framework, engine: Engine) -> None:
        if not self._step_depth:
            self.catch_up()
            self._is_consuming = engine.consumes_gradients
            if not self._continues_a_step(engine):
                self._begin_a_step()
            if engine.has_scaler and not self.health.has_scaler:
                self.health.has_scaler = True
                self._probe.safely(self._probe.events.write, {"event": "scaler"})
            if self.is_full:
                self._probe.safely(lambda: self.writer.contents_of(framework).before_step(engine))
                self.in_detail(framework, lambda details: details.before_step(engine))
        self._step_depth += 1
        self._calls += 1

    def after_step(self, framework: Framework, engine: Engine) -> None:
        self._step_depth = max(0, self._step_depth - 1)
        if self._step_depth:
            return
        if self._has_trained or not self._probe.even_if_off(engine.only_makes_its_state):
            self._finish(framework, engine)
        else:
            self.writer.forget_the_update()

    def _continues_a_step(self, engine: Engine) -> bool:
        """A weight that is updated again begins a new step, since a backward pass may go unseen."""
        return bool(self._updated) and id(self._probe.even_if_off(engine.first_parameter)) not in self._updated

    def backward(self, framework: Framework, losses: Sequence[Any], backward: Callable[[], Any]) -> Any:
        # Activation checkpointing has backward passes of its own inside the trainer's.
        if not self._backward_depth:
            self.catch_up()
            self._probe.even_if_off(self.files.saves.settle)
            self._begin_a_step()
            self._has_trained, self._updated = True, set()
            self.writer.passes += 1
            self.health.note_backward(self.count + 1)
            if self._probe.options.checks_losses:
                self._unchecked += self._probe.safely(lambda: list(map(framework.as_loss, losses))) or ()
            if self.is_full:
                self._probe.safely(lambda: self.writer.contents_of(framework).add_losses(losses))
                self.in_detail(framework, lambda details: details.before_backward(losses))
        self._backward_depth += 1
        began = time.perf_counter()
        try:
            result = backward()
        finally:
            self._backward_depth -= 1
            if not self._backward_depth:
                self.writer.backward_seconds += time.perf_counter() - began
            if self.writer.details and not self._backward_depth:
                self._probe.safely(self.writer.details.after_backward)
        if not self._backward_depth and not self._optimizers.has_had_any:
            self._finish(framework, Engine())
        elif not (self._backward_depth or self.count) and self._probe.options.finds_faults:
            self._probe.safely(self.writer.note_passes_without_a_step, framework)
            if self.writer.passes > _MOST_PASSES and (self._limit or self._probe.options.finds_its_end):
                self._stop()
        return result

    def catch_up(self) -> None:
        """Count a step that was taken inside a compiled graph, where no hook can run."""
        if (optimizer := self.compiled.optimizer) is not None:
            self.compiled.optimizer = None
            self._finish(self.compiled.framework, self.compiled.engine_of(optimizer))

    def batch(self, framework: Framework, batch: Any, seconds: float) -> None:
        """`seconds` is how long the trainer has waited for it."""
        self.catch_up()
        if self._probe.options.parses_only:
            self._stop_if_due()
        self.health.note_batch()
        self.writer.batches += 1
        self.writer.data_wait += seconds
        if self.is_full:
            self._probe.safely(lambda: self.writer.contents_of(framework).add_batch(batch))

    def scaled_step(self, framework: Framework, skipped: Engine, step: Callable[[], Any]) -> Any:
        """A step that a gradient scaler skips counts all the same, as it does in the trainer's log."""
        self.catch_up()
        calls, result = self._calls, step()
        if self._calls == calls and self.compiled.optimizer is None:
            self.step(framework, skipped, lambda: None)
        return result

    def _check_losses(self, step: int) -> None:
        losses, self._unchecked = [float(loss) for loss in self._unchecked if loss is not None], []
        self._bad_steps = 0 if all(map(math.isfinite, losses)) else self._bad_steps + 1
        if self._bad_steps >= (MOST_SKIPPED_STEPS if self.health.has_scaler else 1):
            self.health.note_nan(step)

    def _begin_a_step(self) -> None:
        """Only now is it sure that the last one has had all its updates."""
        self._stop_if_due()
        if self.count >= self.writer.detailed_steps:
            self.writer.end_values()

    def _stop_if_due(self) -> None:
        """As the next step begins, so that the last one has been logged, and saved if the trainer saves it."""
        if self._probe.options.parses_only or (self._limit and self.count >= self._limit):
            self._stop()

    def _stop(self) -> None:
        with suppress(OSError):
            os.close(os.open(os.path.join(self._probe.options.folder, STOPPED), os.O_WRONLY | os.O_CREAT, 0o666))
        raise SystemExit(0)

    def _finish(self, framework: Framework, engine: Engine) -> None:
        is_new = not self._continues_a_step(engine)
        if is_new:
            self.count += 1
            self._has_trained, self._updated = True, set()
            self._usual_updates, self._updates = self._updates, 0
        self._updated.add(id(self._probe.even_if_off(engine.first_parameter)))
        self._updates += 1
        if is_new or self.is_full:
            self._probe.safely(self._write, framework, engine, is_new)
        if is_new:
            self._probe.even_if_off(self.health.note_step, self.count)
        if self._unchecked and not self._probe.safely(framework.is_capturing):
            self._probe.safely(self._check_losses, self.count)
        kill_at, saves = self._probe.options.kill_at_step, self.files.saves
        # A step has as many updates as the one before it, or the kill comes with the next.
        is_killed = bool(kill_at) and (self.count, self._updates) >= (kill_at, self._usual_updates)
        if is_killed and self._probe.options.awaits_saves:
            saves.await_background()
        self._probe.even_if_off(saves.go_on)
        if is_killed:
            self._kill()
        if is_new and self.count == self._limit:
            self.on_last_step()

    def _write(self, framework: Framework, engine: Engine, is_new: bool) -> None:
        writer, is_first = self.writer, not self.writer.has_started
        update = writer.write_update(
            framework, engine, self.count, is_new, self.transfers.loaded if self.transfers else set()
        )
        if is_first:
            self.files.note_those_in_use()
        if writer.nan_step and self._probe.options.checks_losses:
            self.health.note_nan(writer.nan_step)
        if is_new and writer.makes_up_for(update) and self._limit:
            self._limit += 1
        if is_new and not self._limit:
            self._limit = self.find_a_limit(update)

    def _after_a_save(self, number: int) -> None:
        if number == self._probe.options.kill_at_save:
            self._kill()

    def _kill(self) -> None:
        from .kill import end_as_if_killed

        end_as_if_killed(self._probe)
