"""Counting a trainer's steps, stopping it after the last, and writing one line for each."""

from __future__ import annotations

import atexit
import math
import os
import time
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, Sequence

from .engine import Engine
from .files import Files
from .health import Health
from .options import FINGERPRINT_VERSION, MOST_SKIPPED_STEPS, STOPPED
from .state import Probe
from .stream import Stream

if TYPE_CHECKING:
    from .contents import Contents
    from .details import Details
    from .framework import Framework

# Past the first, a line has one fingerprint for all tensors of a kind.
DETAIL_LIMIT_BYTES, LIMIT_BYTES = 64 << 20, 256 << 20
_MOST_MADE_UP_FOR = 20
STREAM_FORMAT = 2


class CompiledStep:
    """What a compiled step leaves behind. Dynamo repeats an assignment after each run of the graph, with no break."""

    framework: Framework
    engine_of: Callable[[Any], Engine]
    optimizer: Any = None


class Steps:
    """A step is all the updates that follow one backward pass. Where there is no optimizer, it is the pass itself."""

    def __init__(self, probe: Probe, files: Files, health: Health) -> None:
        self.health = health
        self._probe, self._files = probe, files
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
        self._has_trained = self._has_found_a_nan = self._is_consuming = False
        self._limit, self._detailed_steps = self._probe.options.steps, self._probe.options.detailed_steps
        # The first weight of each update since the last backward pass, by its id.
        self._updated: set[int] = set()
        # The updates of this step and of the one before, and all the calls of an optimizer.
        self._updates = self._usual_updates = self._calls = 0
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
        if options.notes_inputs or (options.level == "modules" and self._count < self._detailed_steps):
            self._probe.safely(lambda: note(self._details_of(framework)))
        elif self._details:
            self._probe.safely(note, self._details)

    def before_clipping(self, framework: Framework, engine_of: Callable[[Any], Engine]) -> None:
        # An engine that clips inside its step has been asked for the gradients already.
        if not self._step_depth or not self._is_consuming:
            engines = list(map(engine_of, self._optimizers.values()))
            self.in_detail(framework, lambda details: details.before_clipping(engines))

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
                self._probe.safely(lambda: self._contents_of(framework).before_step(engine))
                self.in_detail(framework, lambda details: details.before_step(engine))
        self._step_depth += 1
        self._calls += 1

    def after_step(self, framework: Framework, engine: Engine) -> None:
        self._step_depth = max(0, self._step_depth - 1)
        if self._step_depth:
            return
        if self._has_trained or not self._probe.even_if_off(engine.only_makes_its_state):
            self._finish(framework, engine)
        elif self._contents:
            self._contents.forget_the_update()
            self.in_detail(framework, lambda details: details.forget_the_update())

    def _continues_a_step(self, engine: Engine) -> bool:
        """A weight that is updated again begins a new step, since a backward pass may go unseen."""
        return bool(self._updated) and id(self._probe.even_if_off(engine.first_parameter)) not in self._updated

    def backward(self, framework: Framework, losses: Sequence[Any], backward: Callable[[], Any]) -> Any:
        # Activation checkpointing has backward passes of its own inside the trainer's.
        if not self._backward_depth:
            self.catch_up()
            self._probe.even_if_off(self._files.saves.settle)
            self._begin_a_step()
            self._has_trained, self._updated = True, set()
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
            self._finish(framework, Engine())
        return result

    def catch_up(self) -> None:
        """Count a step that was taken inside a compiled graph, where no hook can run."""
        if (optimizer := self.compiled.optimizer) is not None:
            self.compiled.optimizer = None
            self._finish(self.compiled.framework, self.compiled.engine_of(optimizer))

    def batch(self, framework: Framework, batch: Any) -> None:
        self.catch_up()
        if self._probe.options.parses_only:
            self._stop_if_due()
        self.health.beat()
        if self.is_full:
            self._probe.safely(lambda: self._contents_of(framework).add_batch(batch))

    def scaled_step(self, framework: Framework, skipped: Engine, step: Callable[[], Any]) -> Any:
        """A step that a gradient scaler skips counts all the same, as it does in the trainer's log."""
        self.catch_up()
        calls, result = self._calls, step()
        if self._calls == calls and self.compiled.optimizer is None:
            self.before_step(framework, skipped)
            self.after_step(framework, skipped)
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

    def _begin_a_step(self) -> None:
        """Only now is it sure that the last one has had all its updates."""
        self._stop_if_due()
        if self._count >= self._detailed_steps and not self._probe.options.notes_inputs:
            self._end_details()

    def _stop_if_due(self) -> None:
        """As the next step begins, so that the last one has been logged, and saved if the trainer saves it."""
        if self._probe.options.parses_only or (self._limit and self._count >= self._limit):
            with suppress(OSError):
                os.close(os.open(os.path.join(self._probe.options.folder, STOPPED), os.O_WRONLY | os.O_CREAT, 0o666))
            raise SystemExit(0)

    def _finish(self, framework: Framework, engine: Engine) -> None:
        is_new = not self._continues_a_step(engine)
        if is_new:
            self._count += 1
            self._has_trained, self._updated = True, set()
            self._usual_updates, self._updates = self._updates, 0
        self._updated.add(id(self._probe.even_if_off(engine.first_parameter)))
        self._updates += 1
        if is_new or self.is_full:
            self._probe.safely(self._write_step, framework, engine, is_new)
        if is_new:
            self._probe.even_if_off(self.health.note_step, self._count)
        if self._unchecked and not self._probe.safely(framework.is_capturing):
            self._probe.safely(self._check_losses, self._count)
        kill_at, saves = self._probe.options.kill_at_step, self._files.saves
        # A step has as many updates as the one before it, or the kill comes with the next.
        is_killed = bool(kill_at) and (self._count, self._updates) >= (kill_at, self._usual_updates)
        if is_killed and self._probe.options.awaits_saves:
            saves.await_background()
        self._probe.even_if_off(saves.go_on)
        if is_killed:
            self._kill()
        if is_new and self._count == self._limit:
            self.on_last_step()

    def _after_a_save(self, number: int) -> None:
        if number == self._probe.options.kill_at_save:
            self._kill()

    def _kill(self) -> None:
        from .resuming import end_as_if_killed

        end_as_if_killed(self._probe)

    def _write_step(self, framework: Framework, engine: Engine, is_new: bool) -> None:
        """Each further update of a step gets a line of its own, so that no line waits in a process that may die."""
        stream = self._stream or self._start_the_stream(framework, engine)
        if (size := stream.size) > LIMIT_BYTES:
            self._probe.switch_off(f"its stream reached {LIMIT_BYTES >> 20} MiB at step {self._count}")
            return
        step: dict[str, Any] = {"step" if is_new else "more_of": self._count, "time": round(time.time(), 4)}
        step["lr"] = engine.rates()
        if self.is_full:
            step.update(self._contents_of(framework).of_step(engine, size < DETAIL_LIMIT_BYTES))
            self._note_the_first_nan(framework, engine, step["loss"])
            if engine.has_scaler:
                self._note_the_scaler(engine, step, is_new)
        if self._details:
            if is_new:
                step["inputs"] = self._details.inputs.of_step()
            if values := self._details.values_of_step(engine):
                stream.write({"values_of": self._count, **values})
            if size > DETAIL_LIMIT_BYTES:
                self._detailed_steps = min(self._detailed_steps, self._count)
        stream.write(step)

    def _start_the_stream(self, framework: Framework, engine: Engine) -> Stream:
        self._stream, taken = self._probe.new_stream("steps"), engine.steps_taken()
        start = {
            **framework.place(),
            "job": self._probe.job,
            "attempt": self._probe.options.attempt,
            "rng": self._first_states,
            "earlier_steps": taken and taken - 1,
            "format": STREAM_FORMAT,
            "fingerprint": FINGERPRINT_VERSION,
        }
        self._stream.write({"event": "start", **start})
        self._files.note_those_in_use()
        return self._stream

    def _note_the_scaler(self, engine: Engine, step: dict[str, Any], is_new: bool) -> None:
        step.update(scale=engine.loss_scale(), is_skipped=engine.has_skipped())
        if not step["is_skipped"]:
            return
        # A loss that has overflowed is no fault here.
        step["loss"] = list(filter(math.isfinite, step["loss"]))
        options = self._probe.options
        # A test that compares gradients needs steps that have some.
        is_short = options.is_a_test and options.level == "modules" and self._count <= self._detailed_steps
        if is_new and is_short and self._detailed_steps < options.detailed_steps + _MOST_MADE_UP_FOR:
            self._detailed_steps += 1
            self._limit = self._limit and self._limit + 1

    def _note_the_first_nan(self, framework: Framework, engine: Engine, losses: Sequence[float]) -> None:
        found = None if self._has_found_a_nan else self._contents_of(framework).first_not_finite(engine, losses)
        if found and (found[0] == "parameter" or not engine.has_scaler):
            self._has_found_a_nan = True
            place = {"step": self._count, "rank": framework.place()["rank"]}
            self._probe.events.write({"event": "not-finite", **place, "what": found[0], "name": found[1]})
            if self._probe.options.checks_losses:
                self.health.note_nan(self._count)
