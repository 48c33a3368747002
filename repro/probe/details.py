"""Following the passes through the model, for the notes on a step's inputs, values and signs of faults."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any, Sequence

from .contents import Contents
from .engine import Engine
from .inputs import InputTaker
from .leaves import tensors_in
from .schema import Update
from .signs import SignTaker
from .state import Probe
from .values import ValueTaker


class Details:
    def __init__(self, probe: Probe, contents: Contents) -> None:
        self._probe, self._models, self._framework = probe, contents.models, contents.framework
        self.inputs = InputTaker(self._framework)
        self._values = ValueTaker(self._framework) if probe.options.level == "modules" else None
        self._signs = SignTaker(contents) if probe.options.finds_faults else None
        # The modules that are being called, from the outermost.
        self._calls: list[int] = []
        self._is_training = self._has_gradients = self._is_clipped = False
        # A data set may call modules, and activation checkpointing calls them again in the backward pass.
        self.is_paused = False
        self._stop_following = self._framework.follow_calls(
            partial(probe.safely, self._before_call), partial(probe.safely, self._after_call)
        )

    def _is_followed(self) -> bool:
        return not self.is_paused and threading.current_thread() is threading.main_thread()

    def _before_call(self, module: Any) -> None:
        if self._is_followed():
            if not self._calls:
                self._is_training = self._framework.is_training()
                self.inputs.note_draws("data" if self._is_training else "")
            self._calls.append(id(module))

    def _after_call(self, module: Any, arguments: Sequence[Any], output: Any) -> None:
        if not self._is_followed() or id(module) not in self._calls:
            return
        del self._calls[self._calls.index(id(module)) :]
        if self._is_training and self._values:
            self._note_output(self._values, module, output)
        if self._is_training and self._signs:
            self._signs.add_call(module, arguments, not self._calls)
        if not self._calls:
            self.inputs.note_draws("model" if self._is_training else "")
            if self._is_training:
                self.inputs.add_call(tensors_in(self._framework, arguments))

    def _note_output(self, values: ValueTaker, module: Any, output: Any) -> None:
        """A loss that it also returns is left out, since that depends on the split into batches."""
        framework = self._framework
        floats = (one for one in tensors_in(framework, output) if "float" in framework.number_format(one))
        tensor = next((one for one in floats if framework.count(one) > 1), None)
        summary = None if tensor is None else values.add_output(module, tensor)
        if summary and tensor is not None and framework.needs_gradient(tensor):
            tensor.register_hook(partial(self._probe.safely, values.add_gradient, summary))

    def before_backward(self, losses: Sequence[Any]) -> None:
        self.inputs.note_draws("model")
        self._calls, self.is_paused = [], True
        self._has_gradients = self._is_clipped = False
        if self._signs:
            self._signs.before_backward(losses)

    def after_backward(self) -> None:
        self.is_paused = False
        if self._signs:
            self._signs.after_backward()

    def before_clipping(self, engines: Sequence[Engine], limit: Any) -> None:
        """Clipping would hide a wrong factor in the loss."""
        if self._signs:
            self._signs.before_clipping(limit)
        if not self._is_clipped:
            self._is_clipped = True
            for engine in engines:
                self._note_gradients("unclipped", engine)

    def before_step(self, engine: Engine) -> None:
        if self._signs:
            self._signs.note_gradients(engine)
        if self._values:
            self._values.note_weights("before", engine, *self._models.trained_by(engine))
            self._note_gradients("unclipped" if engine.consumes_gradients else "gradient", engine)
            self._has_gradients = True

    def forget_the_update(self) -> None:
        if self._values:
            self._values.forget_tensors()

    def _note_gradients(self, kind: str, engine: Engine) -> None:
        if self._values:
            self._values.note_gradients(kind, engine, *self._models.trained_by(engine))

    def added_to(self, update: Update, engine: Engine, is_a_new_step: bool) -> Update:
        if is_a_new_step:
            update = update._replace(inputs=self.inputs.of_step())
        if self._signs:
            update = update._replace(signs=self._signs.of_update(engine))
        if not self._values:
            return update
        trained, parameters = self._models.trained_by(engine)
        self._values.note_weights("before" if engine.optimizer is None else "after", engine, trained, parameters)
        # As under Lightning, whose passes run inside the step.
        if not self._has_gradients:
            self._note_gradients("gradient", engine)
        return update._replace(values=self._values.of_update(trained, self._models))

    def end_values(self) -> None:
        self._values = None

    def end(self) -> None:
        self._stop_following()
