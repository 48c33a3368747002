"""What the search for silent faults needs to know of each update. The rules are in `analysis/rules/`."""

from __future__ import annotations

import math
import weakref
from typing import Any, Iterator, NamedTuple, Sequence

from .contents import Contents
from .engine import Engine
from .leaves import tensors_in
from .schema import ABSENT, Broadcast, Call, Clipping, Signs
from .state import short_calling_line

_WATCHED_GRADIENTS, _UPDATES_WITH_CALLS, _MOST_CALLS, _MOST_MODELS = 3, 3, 5000, 16


class _Gradient(NamedTuple):
    """One that an update has used, and that nothing has cleared since."""

    name: str
    parameter: weakref.ref[Any]
    fingerprint: str


class _Seen:
    """Of one optimizer."""

    def __init__(self, count: int) -> None:
        self.idle, self.updates = set(range(count)), 0
        self.used: list[_Gradient] = []
        self.has_had_a_pass = False


class SignTaker:
    def __init__(self, contents: Contents) -> None:
        self._contents, self._framework = contents, contents.framework
        self._seen: dict[int, _Seen] = {}
        self._others_with_gradients: set[str] = set()
        self._begin_update()

    def _begin_update(self) -> None:
        # Each module with parameters of its own, and the id of its input if that needs no gradient.
        self._calls: list[tuple[list[int], bool, int | None]] = []
        self._data: set[int] | None = None
        # Of each outermost call: the parameters that it has or uses, and whether an input needs a gradient.
        self._outermost: list[tuple[set[int], bool]] = []
        # Those of the inner calls since. A model that keeps its layers in a plain list does not have their parameters.
        self._called: set[int] = set()
        self._broadcast: Broadcast | None = None
        self._clipping: Clipping | None = None
        self._line: str | None = None
        self._passes = 0

    def add_call(self, module: Any, arguments: Any, is_outermost: bool) -> None:
        if self._passes or len(self._calls) >= _MOST_CALLS or not self._wants_calls():
            return
        framework = self._framework
        given = tensors_in(framework, arguments)
        if is_outermost and self._data is None:
            self._data = set(map(id, given))
        if is_outermost:
            used, self._called = self._called.union(map(id, module.parameters())), set()
            self._outermost.append((used, any(map(framework.needs_gradient, given))))
        if own := [id(one) for one in module._parameters.values() if one is not None]:
            if not is_outermost:
                self._called.update(own)
            floats = [one for one in given if "float" in framework.number_format(one)]
            is_detached = bool(floats) and not any(map(framework.needs_gradient, floats))
            self._calls.append((own, not module.training, id(floats[0]) if is_detached else None))

    def _wants_calls(self) -> bool:
        return not self._seen or any(one.updates < _UPDATES_WITH_CALLS for one in self._seen.values())

    def before_backward(self, losses: Sequence[Any]) -> None:
        self._line = short_calling_line()
        self._passes += 1
        if self._wants_calls() and not self._broadcast:
            shape = next(filter(None, map(self._framework.broadcast_in, losses)), None)
            self._broadcast = Broadcast(shape, self._line) if shape else None
        for seen in self._seen.values():
            seen.has_had_a_pass = True
            seen.used = [one for one in seen.used if self._fingerprint(one.parameter()) == one.fingerprint]

    def after_backward(self) -> None:
        """A GAN's discriminator gathers the generator's gradients too, and clears them later."""
        for seen in self._seen.values():
            seen.used = [one._replace(fingerprint=self._fingerprint(one.parameter())) for one in seen.used]

    def _fingerprint(self, parameter: Any) -> str:
        gradient = getattr(parameter, "grad", None)
        return ABSENT if gradient is None else self._contents.text_of([[gradient]])

    def before_clipping(self, limit: Any) -> None:
        if isinstance(limit, (int, float)) and math.isfinite(limit) and self._framework.are_gradients_scaled():
            self._clipping = Clipping(float(limit), short_calling_line())

    def note_gradients(self, engine: Engine) -> None:
        """Call it before and after an update, since that may clear them or make them."""
        trained, parameters = self._contents.models.trained_by(engine)
        seen = self._seen.setdefault(trained.model.number, _Seen(len(parameters)))
        seen.idle = {at for at in seen.idle if not self._has_values(engine.gradient(parameters[at]))}

    def _has_values(self, tensor: Any) -> bool:
        return tensor is not None and any(bool((part != 0).any()) for part in self._framework.parts(tensor))

    def of_update(self, engine: Engine) -> Signs:
        models = self._contents.models
        trained, parameters = models.trained_by(engine)
        if not engine.consumes_gradients:
            self.note_gradients(engine)
        seen, names = self._seen[trained.model.number], trained.names
        for other, slot in zip(models.others, models.other_slots):
            name = other.tensor.name
            if name not in self._others_with_gradients and self._has_values(getattr(slot.tensor(), "grad", None)):
                self._others_with_gradients.add(name)
        signs = Signs(
            idle=[names[at] for at in sorted(seen.idle)],
            others_with_gradients=sorted(self._others_with_gradients),
            others_in_line=self._others_in_line(set(map(id, parameters))),
            uncleared=[one.name for one in seen.used] if seen.has_had_a_pass else (),
            calls=list(self._calls_of(dict(zip(map(id, parameters), names)))) if seen.idle else (),
            broadcast=self._broadcast,
            scaled_clipping=self._clipping if engine.has_scaler else None,
            line=self._line,
        )
        seen.updates, seen.has_had_a_pass = seen.updates + 1, False
        # With no optimizer, a backward pass may as well be one of an accumulation.
        is_watched = engine.optimizer is not None and not engine.consumes_gradients and len(self._seen) <= _MOST_MODELS
        seen.used = list(self._used(names, parameters)) if is_watched else []
        self._begin_update()
        return signs

    def _others_in_line(self, trained: set[int]) -> list[str]:
        in_line: set[int] = set()
        before: set[int] = set()
        for own, has_computed_input in self._outermost:
            if own.isdisjoint(trained):
                in_line |= own if has_computed_input else set()
            else:
                in_line |= own | before if has_computed_input and trained.isdisjoint(before) else own
            before |= own
        models = self._contents.models
        return [one.tensor.name for one, slot in zip(models.others, models.other_slots) if id(slot.tensor()) in in_line]

    def _used(self, names: Sequence[str], parameters: Sequence[Any]) -> Iterator[_Gradient]:
        pairs = [(name, one) for name, one in zip(names, parameters) if one.grad is not None]
        pairs.sort(key=lambda pair: self._framework.count(pair[1]))
        for name, parameter in pairs[:_WATCHED_GRADIENTS]:
            if self._has_values(parameter.grad):
                yield _Gradient(name, weakref.ref(parameter), self._fingerprint(parameter))

    def _calls_of(self, names: dict[int, str]) -> Iterator[Call]:
        for own, is_in_eval_mode, detached in self._calls:
            if trained := [names[key] for key in own if key in names]:
                yield Call(trained, is_in_eval_mode, detached is not None and detached not in (self._data or ()))
