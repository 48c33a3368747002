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
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from .fingerprint import Fingerprints
from .finite import first_not_finite
from .framework import Framework
from .names import named, plain
from .random_states import random_states

# Any further ones are folded into the last.
_MOST_IN_A_STEP = 256
_SMALL_IN_A_BATCH, _MOST_OF_A_BATCH, _DEEPEST = 1 << 18, 1000, 8
# Larger buffers are masks and tables, which training does not change.
_LARGEST_BUFFER = 1 << 14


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
        self._of_batches = Fingerprints(framework)
        self._losses: list[Any] = []
        self._batches: list[int] = []
        self._models: dict[int, Model] = {}
        self._model_count = 0
        self._unreported: set[int] = set()
        self._first: dict[str, Any] = {}

    def add_losses(self, tensors: Sequence[Any]) -> None:
        for loss in map(self.framework.as_loss, tensors):
            if loss is not None:
                is_folded = len(self._losses) >= _MOST_IN_A_STEP
                self._losses.append(self._losses.pop() + loss if is_folded else loss)

    def forget_losses(self) -> None:
        self._losses = []

    def first_not_finite(self, optimizer: Any, losses: Sequence[float]) -> tuple[str, str | None] | None:
        """Its kind and its name. Gradients are searched in the order of the backward pass."""
        model, parameters = self.trained_by(optimizer)
        if not all(map(math.isfinite, losses)):
            return "loss", None
        # A gradient that is not finite spoils its parameter, so a healthy step needs no pass over the gradients.
        parameter = first_not_finite(self.framework, list(zip(model.names, parameters)))
        if not parameter and optimizer is not None:
            return None
        gradients = [(name, one.grad) for name, one in zip(model.names, parameters)][::-1]
        if gradient := first_not_finite(self.framework, gradients):
            return "gradient", gradient
        return ("parameter", parameter) if parameter else None

    def add_batch(self, batch: Any) -> None:
        found = leaves(self.framework, batch)
        (digest,), _ = self._of_batches.of([[leaf for leaf in found if not isinstance(leaf, int)]], _SMALL_IN_A_BATCH)
        folded = self._batches.pop() if len(self._batches) >= _MOST_IN_A_STEP else 0
        self._batches.append(_combined([folded, digest, *(leaf for leaf in found if isinstance(leaf, int))]))

    def trained_by(self, optimizer: Any) -> tuple[Model, list[Any]]:
        """And its parameters."""
        parameters = self._without_optimizer() if optimizer is None else self.framework.parameters(optimizer)
        model = self._models.get(id(optimizer))
        if not model or (optimizer is not None and len(model.names) != len(parameters)):
            self._learn(optimizer, parameters, self.framework.top_modules())
        return self._models[id(optimizer)], parameters

    def before_step(self, optimizer: Any) -> None:
        """The first weights are gone after the first step."""
        model, parameters = self.trained_by(optimizer)
        if model.number in self._unreported or self._notes_state_before:
            self._first["initial"] = _text(self._fingerprints.of([[one] for one in parameters])[0], True)
        if self._notes_state_before:
            states = [self.framework.state(optimizer, one) for one in parameters]
            self._first["initial_optimizer"] = _text(self._fingerprints.of(states)[0], True)

    def _learn(self, optimizer: Any, parameters: list[Any], modules: list[Any]) -> None:
        names, owners = named(parameters, modules)
        buffers = [
            (plain(name), weakref.ref(owner), name)
            for owner in owners
            for name, buffer in owner.named_buffers()
            if 0 < math.prod(buffer.shape) <= _LARGEST_BUFFER
        ]
        self._model_count += 1
        self._models[id(optimizer)] = Model(self._model_count, names, list(map(weakref.ref, owners)), buffers)
        if optimizer is not None:
            weakref.finalize(optimizer, self._models.pop, id(optimizer), None)
        self._unreported.add(self._model_count)

    def _without_optimizer(self) -> list[Any]:
        """The parameters that have a gradient after the first backward pass."""
        if id(None) not in self._models:
            modules = [one for one in self.framework.top_modules() if any(p.grad is not None for p in one.parameters())]
            modules.sort(key=lambda module: [(name, tuple(one.shape)) for name, one in module.named_parameters()])
            self._learn(None, [one for module in modules for one in module.parameters()], modules)
            self._models[id(None)].modules[:] = map(weakref.ref, modules)
        return [one for module in self._models[id(None)].owners for one in module.parameters()]

    def of_step(self, optimizer: Any, in_detail: bool) -> dict[str, Any]:
        framework = self.framework
        model, parameters = self.trained_by(optimizer)
        if model.number in self._unreported:
            self._unreported.remove(model.number)
            self._first["names"] = [*model.names, *(name for name, _, _ in model.buffers)]
        gradients = (getattr(one, "main_grad", None) if one.grad is None else one.grad for one in parameters)
        kinds = {
            "gradient": [[] if one is None else [one] for one in gradients],
            "parameter": [*([one] for one in parameters), *_buffers(model)],
            "optimizer": [] if optimizer is None else [framework.state(optimizer, one) for one in parameters],
        }
        totals, losses = self._fingerprints.of([group for one in kinds.values() for group in one], exact=self._losses)
        first = {
            kind: text if in_detail or "names" in self._first else combined_text(text)
            for kind, text in self._first.items()
        }
        step = {**first, "model": model.number, "loss": list(map(_as_float, losses))}
        for kind, groups in kinds.items():
            step[kind], totals = _text(totals[: len(groups)], in_detail), totals[len(groups) :]
        step.update(batch=_text(self._batches, True), rng=random_states(), device_memory=framework.device_memory())
        step["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        self._first, self._losses, self._batches = {}, [], []
        return step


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
