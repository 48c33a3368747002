"""Writing a rank's stream: a line for each update, with all that the options ask for."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Callable, Mapping, Sequence

from .engine import Engine
from .optimizers import Optimizers
from .schema import FINGERPRINT_VERSION, FORMAT, Line, Start, State, Update, as_document
from .state import Probe, short_calling_line
from .stream import Stream

if TYPE_CHECKING:
    from .contents import Contents
    from .details import Details
    from .framework import Framework

# Past the first, a line has one fingerprint for all tensors of a kind.
DETAIL_LIMIT_BYTES, LIMIT_BYTES = 64 << 20, 256 << 20
_MOST_MADE_UP_FOR = 20


class StepWriter:
    def __init__(self, probe: Probe, optimizers: Optimizers, first_states: Mapping[str, int]) -> None:
        self._probe, self._optimizers, self._first_states = probe, optimizers, first_states
        self._stream: Stream | None = None
        self._waiting: list[Line] = []
        self._contents: Contents | None = None
        self.details: Details | None = None
        self.detailed_steps = probe.options.detailed_steps
        # Since the last update.
        self.batches = self.passes = 0
        self.backward_seconds = 0.0
        self.data_wait = 0.0
        self.nan_step: int | None = None
        self._first_weights = ""

    @property
    def has_started(self) -> bool:
        return self._stream is not None

    def contents_of(self, framework: Framework) -> Contents:
        if not self._contents or self._contents.framework is not framework:
            from .contents import Contents

            self._contents = Contents(framework, self._optimizers, self._probe.options.notes_inputs)
            self.end_details()
        return self._contents

    def in_detail(self, framework: Framework, step: int, note: Callable[[Details], None]) -> None:
        """Where the options ask for a step's inputs or values. The first call starts to follow the model."""
        options = self._probe.options
        if options.notes_inputs or (options.level == "modules" and step < self.detailed_steps):
            self._probe.safely(lambda: note(self._details_of(framework)))
        elif self.details:
            self._probe.safely(note, self.details)

    def _details_of(self, framework: Framework) -> Details:
        contents = self.contents_of(framework)
        if not self.details:
            from .details import Details

            self.details = Details(self._probe, contents)
        return self.details

    def end_values(self) -> None:
        if self.details and self._probe.options.notes_inputs:
            self.details.end_values()
        else:
            self.end_details()

    def end_details(self) -> None:
        if self.details:
            self.details.end()
            self.details = None

    def forget_the_update(self) -> None:
        if self._contents:
            self._contents.forget_the_update()
        if self.details:
            self.details.forget_the_update()

    def write(self, line: Line) -> None:
        """A process that takes no step has no stream."""
        if self._stream:
            self._stream.write(as_document(line))
        else:
            self._waiting.append(line)

    def write_update(self, framework: Framework, engine: Engine, step: int, is_new: bool, loaded: set[int]) -> Update:
        stream = self._stream or self._start(framework, engine)
        if stream.size > LIMIT_BYTES:
            raise OverflowError(f"its stream reached {LIMIT_BYTES >> 20} MiB at step {step}")
        wait = round(self.data_wait, 5)
        update = Update(step, round(time.time(), 5), engine.rates(), self.batches, self.passes, wait)
        update = update._replace(backward=round(self.backward_seconds, 4))
        self.batches, self.passes, self.data_wait, self.backward_seconds = 0, 0, 0.0, 0.0
        if self._probe.options.is_full:
            contents = self.contents_of(framework)
            for line in contents.new_lines(engine, is_new, loaded):
                self.write(line)
            state = contents.of_update(engine, is_new, stream.size < DETAIL_LIMIT_BYTES)
            self._note_the_first_nan(framework, engine, step, state.loss)
            update = update._replace(state=_with_the_scaler(state, engine) if engine.has_scaler else state)
        if self.details:
            update = self.details.added_to(update, engine, is_new)
            if stream.size > DETAIL_LIMIT_BYTES:
                self.detailed_steps = min(self.detailed_steps, step)
        self.write(Line(update=update))
        return update

    def note_passes_without_a_step(self, framework: Framework) -> None:
        """An optimizer that is never called leaves no stream, so an event tells whether its weights move."""
        if self.passes.bit_length() != (self.passes - 1).bit_length():
            parameters = [one for engine in self._optimizers.engines() for one in engine.parameters()]
            weights = self.contents_of(framework).text_of([parameters])
            self._first_weights = self._first_weights or weights
            if parameters and self.passes > 2:
                idle = {
                    "passes": self.passes,
                    "has_moved": weights != self._first_weights,
                    "line": short_calling_line(),
                }
                self._probe.events.write({"event": "no-step", **idle})

    def makes_up_for(self, update: Update) -> bool:
        """A test that compares gradients needs steps that have some, so one that a scaler skips is taken again."""
        options = self._probe.options
        is_wanted = options.is_a_test and options.level == "modules" and update.step <= self.detailed_steps
        if not (is_wanted and update.state and update.state.is_skipped):
            return False
        if self.detailed_steps >= options.detailed_steps + _MOST_MADE_UP_FOR:
            return False
        self.detailed_steps += 1
        return True

    def _start(self, framework: Framework, engine: Engine) -> Stream:
        self._stream, taken, place = self._probe.new_stream("steps"), engine.steps_taken(), framework.place()
        start = Start(
            framework=place.framework,
            rank=place.rank,
            world=place.world,
            format=FORMAT,
            fingerprint=FINGERPRINT_VERSION,
            threads=place.threads,
            kernels=framework.kernels() if self._probe.options.is_full else {},
            job=self._probe.job,
            attempt=self._probe.options.attempt,
            rng=self._first_states,
            earlier_steps=taken and taken - 1,
        )
        for line in (Line(start=start), *self._waiting):
            self.write(line)
        return self._stream

    def _note_the_first_nan(self, framework: Framework, engine: Engine, step: int, losses: Sequence[float]) -> None:
        found = None if self.nan_step else self.contents_of(framework).first_not_finite(engine, losses)
        if found and (found[0] == "parameter" or not engine.has_scaler):
            self.nan_step = step
            place = {"step": step, "rank": framework.place().rank}
            self._probe.events.write({"event": "not-finite", **place, "what": found[0], "name": found[1]})


def _with_the_scaler(state: State, engine: Engine) -> State:
    state = state._replace(scale=engine.loss_scale(), is_skipped=engine.has_skipped())
    # A loss that has overflowed is no fault there.
    return state._replace(loss=list(filter(math.isfinite, state.loss))) if state.is_skipped else state
