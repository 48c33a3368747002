"""Following the passes through the model, for the notes on a step's inputs and values."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any, Sequence

from .contents import Contents, leaves
from .engine import Engine
from .inputs import Inputs
from .state import Probe
from .values import Values


class Details:
    def __init__(self, probe: Probe, contents: Contents) -> None:
        self._probe, self._contents, self._framework = probe, contents, contents.framework
        self.inputs = Inputs(self._framework)
        self._values = Values(self._framework) if probe.options.level == "modules" else None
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
        if not self._calls:
            self.inputs.note_draws("model" if self._is_training else "")
            if self._is_training:
                self.inputs.add_call(self._tensors_in(arguments))

    def _tensors_in(self, value: Any) -> list[Any]:
        """In their own order, since the first is the main one."""
        return list(filter(self._framework.is_tensor, leaves(self._framework, value, sorts_keys=False)))

    def _note_output(self, values: Values, module: Any, output: Any) -> None:
        """A loss that it also returns is left out, since that depends on the split into batches."""
        framework = self._framework
        floats = (one for one in self._tensors_in(output) if "float" in framework.number_format(one))
        tensor = next((one for one in floats if framework.count(one) > 1), None)
        summary = None if tensor is None else values.add_output(module, tensor)
        if summary and tensor is not None and framework.needs_gradient(tensor):
            tensor.register_hook(partial(self._probe.safely, values.add_gradient, summary))

    def before_backward(self) -> None:
        self.inputs.note_draws("model")
        self._calls, self.is_paused = [], True
        self._has_gradients = self._is_clipped = False

    def before_clipping(self, engines: Sequence[Engine]) -> None:
        """Clipping would hide a wrong factor in the loss."""
        if not self._is_clipped:
            self._is_clipped = True
            for engine in engines:
                self._note_gradients("unclipped", engine)

    def before_step(self, engine: Engine) -> None:
        if self._values:
            self._values.note_weights("before", engine, *self._contents.trained_by(engine))
            self._note_gradients("unclipped" if engine.consumes_gradients else "gradient", engine)
            self._has_gradients = True

    def forget_the_update(self) -> None:
        if self._values:
            self._values.forget_tensors()

    def _note_gradients(self, kind: str, engine: Engine) -> None:
        if self._values:
            self._values.note_gradients(kind, engine, *self._contents.trained_by(engine))

    def values_of_step(self, engine: Engine) -> dict[str, Any] | None:
        if not self._values:
            return None
        model, parameters = self._contents.trained_by(engine)
        self._values.note_weights("before" if engine.optimizer is None else "after", engine, model, parameters)
        # As under Lightning, whose passes run inside the step.
        if not self._has_gradients:
            self._note_gradients("gradient", engine)
        return self._values.of_step(model)

    def end(self) -> None:
        self._stop_following()
