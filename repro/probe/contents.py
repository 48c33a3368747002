"""What the full probe notes of a step: its losses, and fingerprints of all that went in and came out."""

from __future__ import annotations

import hashlib
import math
import resource
import struct
import sys
import weakref
import zlib
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from .fingerprint import Arithmetic, Fingerprints
from .names import named, plain
from .random_states import random_states

# Any further ones are folded into the last.
_MOST_IN_A_STEP = 256
_SMALL_IN_A_BATCH, _MOST_OF_A_BATCH, _DEEPEST = 1 << 18, 1000, 8
# Larger buffers are masks and tables, which training does not change.
_LARGEST_BUFFER = 1 << 14


class Framework(Arithmetic):
    def is_tensor(self, value: Any) -> bool:
        raise NotImplementedError

    def place(self) -> dict[str, Any]:
        """This process's `framework`, `rank`, `world` and `threads`."""
        raise NotImplementedError

    def rates(self, optimizer: Any) -> list[float]:
        """Without waiting for a device."""
        raise NotImplementedError

    def parameters(self, optimizer: Any) -> list[Any]:
        raise NotImplementedError

    def state(self, optimizer: Any, parameter: Any) -> list[Any]:
        raise NotImplementedError

    def top_modules(self) -> list[Any]:
        raise NotImplementedError

    def as_loss(self, tensor: Any) -> Any:
        """A copy in 32 or 64 bits that holds no graph; None unless it is one number."""
        raise NotImplementedError

    def device_memory(self) -> int | None:
        raise NotImplementedError


class _Model(NamedTuple):
    """What one optimizer trains. It keeps no tensor alive."""

    number: int
    names: list[str]
    modules: list[Any]
    # Each buffer's name, the module that has it, and its name there.
    buffers: list[tuple[str, Any, str]]


class Contents:
    def __init__(self, framework: Framework) -> None:
        self.framework, self._fingerprints = framework, Fingerprints(framework)
        self._of_batches = Fingerprints(framework)
        self._losses: list[Any] = []
        self._batches: list[int] = []
        self._models: dict[int, _Model] = {}
        self._model_count = 0
        self._first: dict[str, Any] = {}

    def add_losses(self, tensors: Sequence[Any]) -> None:
        for loss in map(self.framework.as_loss, tensors):
            if loss is not None:
                is_folded = len(self._losses) >= _MOST_IN_A_STEP
                self._losses.append(self._losses.pop() + loss if is_folded else loss)

    def add_batch(self, batch: Any) -> None:
        leaves = [leaf for _, leaf in zip(range(_MOST_OF_A_BATCH), self._leaves(batch, 0))]
        (digest,), _ = self._of_batches.of([[leaf for leaf in leaves if not isinstance(leaf, int)]], _SMALL_IN_A_BATCH)
        folded = self._batches.pop() if len(self._batches) >= _MOST_IN_A_STEP else 0
        self._batches.append(_combined([folded, digest, *(leaf for leaf in leaves if isinstance(leaf, int))]))

    def _leaves(self, value: Any, depth: int) -> Iterator[Any]:
        """Tensors, and a checksum of other numbers. Text is left out, since it may be a path or an id of this run."""
        numpy = sys.modules.get("numpy")
        if self.framework.is_tensor(value):
            yield value
        elif isinstance(value, (int, float)):
            yield zlib.crc32(repr(value).encode())
        elif numpy and isinstance(value, numpy.ndarray) and value.dtype.kind in "biufc":
            yield zlib.crc32(value.tobytes())
        elif depth < _DEEPEST and isinstance(value, (Mapping, list, tuple)):
            for inner in [value[key] for key in sorted(value.keys(), key=str)] if isinstance(value, Mapping) else value:
                yield from self._leaves(inner, depth + 1)

    def before_step(self, optimizer: Any) -> None:
        """The first weights are gone after the first step."""
        parameters = self.framework.parameters(optimizer)
        model = self._models.get(id(optimizer))
        if not model or len(model.names) != len(parameters):
            self._learn(optimizer, parameters, self.framework.top_modules())
            self._first["initial"] = _text(self._fingerprints.of([[one] for one in parameters])[0], True)

    def _learn(self, optimizer: Any, parameters: list[Any], modules: list[Any]) -> None:
        names, owners = named(parameters, modules)
        buffers = [
            (plain(name), weakref.ref(owner), name)
            for owner in owners
            for name, buffer in owner.named_buffers()
            if 0 < math.prod(buffer.shape) <= _LARGEST_BUFFER
        ]
        self._model_count += 1
        self._models[id(optimizer)] = _Model(self._model_count, names, list(map(weakref.ref, owners)), buffers)
        if optimizer is not None:
            weakref.finalize(optimizer, self._models.pop, id(optimizer), None)
        self._first["names"] = [*names, *(name for name, _, _ in buffers)]

    def _without_optimizer(self) -> list[Any]:
        """The parameters that have a gradient after the first backward pass."""
        if id(None) not in self._models:
            modules = [one for one in self.framework.top_modules() if any(p.grad is not None for p in one.parameters())]
            modules.sort(key=lambda module: [(name, tuple(one.shape)) for name, one in module.named_parameters()])
            self._learn(None, [one for module in modules for one in module.parameters()], modules)
            self._models[id(None)].modules[:] = map(weakref.ref, modules)
        return [
            one for module in self._models[id(None)].modules if module() is not None for one in module().parameters()
        ]

    def of_step(self, optimizer: Any, in_detail: bool) -> dict[str, Any]:
        framework = self.framework
        parameters = self._without_optimizer() if optimizer is None else framework.parameters(optimizer)
        model = self._models[id(optimizer)]
        gradients = (getattr(one, "main_grad", None) if one.grad is None else one.grad for one in parameters)
        kinds = {
            "gradient": [[] if one is None else [one] for one in gradients],
            "parameter": [*([one] for one in parameters), *_buffers(model)],
            "optimizer": [] if optimizer is None else [framework.state(optimizer, one) for one in parameters],
        }
        totals, losses = self._fingerprints.of([group for one in kinds.values() for group in one], exact=self._losses)
        step = {**self._first, "model": model.number, "loss": list(map(_as_float, losses))}
        for kind, groups in kinds.items():
            step[kind], totals = _text(totals[: len(groups)], in_detail), totals[len(groups) :]
        step.update(batch=_text(self._batches, True), rng=random_states(), device_memory=framework.device_memory())
        step["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        self._first, self._losses, self._batches = {}, [], []
        return step


def _buffers(model: _Model) -> Iterator[list[Any]]:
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
