"""What the full probe notes of a step: its losses, and fingerprints of all that went in and came out."""

from __future__ import annotations

import hashlib
import math
import resource
import struct
import sys
import weakref
import zlib
from itertools import islice
from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

from .engine import Engine
from .fingerprint import Fingerprints
from .finite import first_not_finite
from .framework import Framework
from .names import named, plain
from .random_states import random_states

# Any further ones are folded into the last.
_MOST_IN_A_STEP = 256
_MOST_OF_A_BATCH, _DEEPEST = 1000, 8
# A larger buffer that no checkpoint has is a mask or a cache.
_LARGEST_CACHE = 1 << 14


class Model(NamedTuple):
    """What one optimizer trains. It keeps no tensor alive."""

    number: int
    names: list[str]
    modules: list[Any]
    # Each buffer's name, the module that has it, and its name there.
    buffers: list[tuple[str, Any, str]]

    @property
    def owners(self) -> list[Any]:
        return [module for module in (reference() for reference in self.modules) if module is not None]


class Contents:
    def __init__(self, framework: Framework, notes_state_before: bool = False) -> None:
        self._notes_state_before = notes_state_before
        self.framework, self._fingerprints = framework, Fingerprints(framework)
        self._losses: list[Any] = []
        self._batches: list[int] = []
        self._models: dict[tuple[int, int], Model] = {}
        self._model_count = 0
        self._unreported: set[int] = set()
        self._before: dict[str, str] = {}

    def add_losses(self, tensors: Sequence[Any]) -> None:
        for loss in map(self.framework.as_loss, tensors):
            if loss is not None:
                is_folded = len(self._losses) >= _MOST_IN_A_STEP
                self._losses.append(self._losses.pop() + loss if is_folded else loss)

    def forget_the_update(self) -> None:
        self._before = {}

    def first_not_finite(self, engine: Engine, losses: Sequence[float]) -> tuple[str, str | None] | None:
        """Return its kind and its name. Gradients are searched in the order of the backward pass."""
        model, parameters = self.trained_by(engine)
        if not all(map(math.isfinite, losses)):
            return "loss", None
        # A gradient that is not finite spoils its parameter, so a healthy step needs no pass over the gradients.
        parameter = first_not_finite(self.framework, list(zip(model.names, map(engine.value, parameters))))
        if not parameter and engine.optimizer is not None:
            return None
        gradients = () if engine.consumes_gradients else list(zip(model.names, map(engine.gradient, parameters)))
        if gradient := first_not_finite(self.framework, gradients[::-1]):
            return "gradient", gradient
        return ("parameter", parameter) if parameter else None

    def add_batch(self, batch: Any) -> None:
        found = leaves(self.framework, batch)
        (digest,), _ = self._fingerprints.of([[leaf for leaf in found if not isinstance(leaf, int)]])
        folded = self._batches.pop() if len(self._batches) >= _MOST_IN_A_STEP else 0
        self._batches.append(_combined([folded, digest, *(leaf for leaf in found if isinstance(leaf, int))]))

    def trained_by(self, engine: Engine) -> tuple[Model, list[Any]]:
        """Return it with its parameters."""
        parameters = self._without_optimizer(engine) if engine.optimizer is None else engine.parameters()
        model = self._models.get(_key_of(engine))
        if not model or (engine.optimizer is not None and len(model.names) != len(parameters)):
            self._learn(engine, parameters, self._modules_with(parameters))
        return self._models[_key_of(engine)], parameters

    def _modules_with(self, parameters: Sequence[Any]) -> list[Any]:
        """A search of all objects is slow, and a trainer may have an optimizer for each tensor."""
        known = list({id(one): one for model in self._models.values() for one in model.owners}.values())
        held = {id(parameter) for module in known for parameter in module.parameters()}
        return known if held.issuperset(map(id, parameters)) else self.framework.top_modules()

    def before_step(self, engine: Engine) -> None:
        """Note what the update destroys."""
        model, parameters = self.trained_by(engine)
        if model.number in self._unreported or self._notes_state_before:
            self._before["initial"] = self._text_of(_groups(map(engine.value, parameters)))
        if self._notes_state_before:
            self._before["initial_optimizer"] = self._text_of(list(map(engine.state, parameters)))
        if engine.consumes_gradients:
            # They are read one at a time, since each may be a copy.
            self._before["gradient"] = self._text_of(_groups(map(engine.gradient, parameters)))

    def _text_of(self, groups: Iterable[Sequence[Any]]) -> str:
        return _text(self._fingerprints.of(groups)[0], True)

    def _learn(self, engine: Engine, parameters: list[Any], modules: list[Any]) -> None:
        names, owners = named(parameters, modules)
        buffers = [
            (plain(name), weakref.ref(owner), name)
            for owner in owners
            for name, buffer in owner.named_buffers()
            if 0 < math.prod(buffer.shape) <= _LARGEST_CACHE or self.framework.is_saved(owner, name)
        ]
        self._model_count += 1
        self._models[_key_of(engine)] = Model(self._model_count, names, list(map(weakref.ref, owners)), buffers)
        if engine.optimizer is not None:
            weakref.finalize(engine.optimizer, self._models.pop, _key_of(engine), None)
        self._unreported.add(self._model_count)

    def _without_optimizer(self, engine: Engine) -> list[Any]:
        """Return the parameters of the modules that have a gradient after the first backward pass."""
        if (key := _key_of(engine)) not in self._models:
            modules = [one for one in self.framework.top_modules() if any(p.grad is not None for p in one.parameters())]
            modules.sort(key=lambda module: [(name, tuple(one.shape)) for name, one in module.named_parameters()])
            self._learn(engine, [one for module in modules for one in module.parameters()], modules)
            self._models[key].modules[:] = map(weakref.ref, modules)
        return [one for module in self._models[key].owners for one in module.parameters()]

    def of_step(self, engine: Engine, in_detail: bool) -> dict[str, Any]:
        model, parameters = self.trained_by(engine)
        step: dict[str, Any] = {"model": model.number}
        if model.number in self._unreported:
            self._unreported.remove(model.number)
            step["names"] = [*model.names, *(name for name, _, _ in model.buffers)]
        kinds = {
            "gradient": [] if engine.consumes_gradients else list(_groups(map(engine.gradient, parameters))),
            "parameter": [*_groups(map(engine.value, parameters)), *_buffers(model)],
            "optimizer": [] if engine.optimizer is None else list(map(engine.state, parameters)),
        }
        totals, losses = self._fingerprints.of([group for one in kinds.values() for group in one], exact=self._losses)
        for kind, groups in kinds.items():
            step[kind], totals = _text(totals[: len(groups)], in_detail), totals[len(groups) :]
        for kind, text in self._before.items():
            step[kind] = text if in_detail or ("names" in step and kind not in kinds) else combined_text(text)
        step.update(loss=list(map(_as_float, losses)), batch=_text(self._batches, True), rng=random_states())
        step["device_memory"] = self.framework.device_memory()
        step["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        self._before, self._losses, self._batches = {}, [], []
        return step


def _key_of(engine: Engine) -> tuple[int, int]:
    """A stack may show one optimizer another group of parameters at each call."""
    return id(engine.optimizer), id(engine.first_parameter())


def _groups(tensors: Iterable[Any]) -> Iterator[list[Any]]:
    return ([] if tensor is None else [tensor] for tensor in tensors)


def leaves(framework: Framework, value: Any, sorts_keys: bool = True) -> list[Any]:
    """Tensors, and a checksum of other numbers. Text is left out, since it may be a path or an id of this run."""
    return list(islice(_leaves(framework, value, sorts_keys, 0), _MOST_OF_A_BATCH))


def _leaves(framework: Framework, value: Any, sorts_keys: bool, depth: int) -> Iterator[Any]:
    numpy = sys.modules.get("numpy")
    if framework.is_tensor(value):
        yield value
    elif isinstance(value, (int, float)):
        yield zlib.crc32(repr(value).encode())
    elif numpy and isinstance(value, numpy.ndarray) and value.dtype.kind in "biufc":
        yield zlib.crc32(value.tobytes())
    elif depth < _DEEPEST and isinstance(value, (Mapping, list, tuple)):
        if isinstance(value, Mapping):
            value = [value[key] for key in (sorted(value.keys(), key=str) if sorts_keys else value.keys())]
        for inner in value:
            yield from _leaves(framework, inner, sorts_keys, depth + 1)


def _buffers(model: Model) -> Iterator[list[Any]]:
    """A module may have replaced one since the last step."""
    for _, owner, name in model.buffers:
        value = owner()
        for part in name.split("."):
            value = getattr(value, part, None)
        yield [] if value is None else [value]


def _as_float(lanes: list[int]) -> float:
    return float(struct.unpack("<f" if len(lanes) == 1 else "<d", struct.pack(f"<{len(lanes)}i", *lanes))[0])


def _combined(numbers: Sequence[int]) -> int:
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest(), "little")


def _text(numbers: Sequence[int], in_detail: bool) -> str:
    text = " ".join(f"{number:x}" for number in numbers)
    return text if in_detail else combined_text(text)


def combined_text(text: str) -> str:
    """One fingerprint for all those of a kind."""
    return text if text.startswith("all:") else "all:" + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
