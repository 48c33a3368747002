"""What the full probe notes of an update: its losses, and fingerprints of all that went in and came out."""

from __future__ import annotations

import hashlib
import math
import resource
import struct
from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

from .engine import Engine
from .fingerprint import Fingerprints
from .finite import first_not_finite, floats_of
from .framework import Framework
from .leaves import leaves
from .models import Models, Trained
from .optimizers import Optimizers
from .random_states import random_states
from .schema import Line, State, combined

# Any further ones are folded into the last.
_MOST_IN_A_STEP = 256


class _Before(NamedTuple):
    """What an update destroys."""

    parameter: str | None = None
    optimizer: str | None = None
    gradient: str | None = None


class Contents:
    def __init__(self, framework: Framework, optimizers: Optimizers, notes_state_before: bool = False) -> None:
        self._notes_state_before = notes_state_before
        self.framework, self._fingerprints = framework, Fingerprints(framework)
        self.models = Models(framework, optimizers)
        self._losses: list[Any] = []
        self._batches: list[int] = []
        # The last settings of each model that the stream has named.
        self._settings: dict[int, Sequence[Mapping[str, float]]] = {}
        self._before = _Before()
        self._steps = 0
        self._has_finite_sums = True

    def add_losses(self, tensors: Sequence[Any]) -> None:
        for loss in map(self.framework.as_loss, tensors):
            if loss is not None:
                is_folded = len(self._losses) >= _MOST_IN_A_STEP
                self._losses.append(self._losses.pop() + loss if is_folded else loss)

    def forget_the_update(self) -> None:
        self._before = _Before()

    def first_not_finite(self, engine: Engine, losses: Sequence[float]) -> tuple[str, str | None] | None:
        """Return its kind and its name. Gradients are searched in the order of the backward pass."""
        if not all(map(math.isfinite, losses)):
            return "loss", None
        if self._has_finite_sums:
            return None
        trained, parameters = self.models.trained_by(engine)
        gradients = () if engine.consumes_gradients else list(zip(trained.names, map(engine.gradient, parameters)))
        if gradient := first_not_finite(self.framework, gradients[::-1]):
            return "gradient", gradient
        parameter = first_not_finite(self.framework, list(zip(trained.names, map(engine.value, parameters))))
        return ("parameter", parameter) if parameter else None

    def add_batch(self, batch: Any) -> None:
        found = leaves(self.framework, batch)
        (digest,), _ = self._fingerprints.of([[leaf for leaf in found if not isinstance(leaf, int)]])
        folded = self._batches.pop() if len(self._batches) >= _MOST_IN_A_STEP else 0
        numbers = [folded, digest, *(leaf for leaf in found if isinstance(leaf, int))]
        self._batches.append(int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest(), "little"))

    def before_step(self, engine: Engine) -> None:
        trained, parameters = self.models.trained_by(engine)
        is_first = trained.model.number not in self._settings
        values = _groups(map(engine.value, parameters))
        self._before = _Before(
            self.text_of(values) if is_first or self._notes_state_before else None,
            self.text_of(map(engine.state, parameters)) if self._notes_state_before else None,
            # They are read one at a time, since each may be a copy.
            self.text_of(_groups(map(engine.gradient, parameters))) if engine.consumes_gradients else None,
        )

    def text_of(self, groups: Iterable[Sequence[Any]]) -> str:
        return _text(self._fingerprints.of(groups)[0])

    def new_lines(self, engine: Engine, is_a_new_step: bool, loaded: set[int]) -> Iterator[Line]:
        """Give those that name the tensors of this update, where the stream does not have them yet."""
        trained, _ = self.models.trained_by(engine)
        if trained.model.number not in self._settings:
            yield Line(model=trained.model)
        self._steps += is_a_new_step
        if is_a_new_step and self.models.look_for_others(engine, self._steps, loaded):
            yield Line(others=self.models.others)

    def of_update(self, engine: Engine, is_a_new_step: bool, in_detail: bool) -> State:
        trained, parameters = self.models.trained_by(engine)
        before, is_first = self._before, trained.model.number not in self._settings
        values = list(map(engine.value, parameters))
        gradients = [] if engine.consumes_gradients else list(map(engine.gradient, parameters))
        kinds = [
            list(_groups(gradients)),
            list(_groups(values)),
            [] if engine.optimizer is None else list(map(engine.state, parameters)),
            list(_groups(slot.tensor() for slot in trained.buffers)),
            list(_groups(slot.tensor() for slot in self.models.other_slots)) if is_a_new_step else [],
        ]
        # A gradient that is not finite spoils its parameter, so a healthy step needs no pass over the gradients.
        sums = self.framework.sums(floats_of(self.framework, gradients if engine.optimizer is None else values))
        totals, exact = self._fingerprints.of([one for kind in kinds for one in kind], exact=[*self._losses, *sums])
        self._has_finite_sums = all(
            math.isfinite(one) for lanes in exact[len(self._losses) :] for one in _floats(lanes)
        )
        shown = str if in_detail else combined
        gradient, parameter, optimizer, buffer, other = map(shown, _split(totals, map(len, kinds)))
        state = State(
            model=trained.model.number,
            gradient=gradient if before.gradient is None else shown(before.gradient),
            parameter=parameter,
            optimizer=optimizer,
            buffer=buffer,
            other=other,
            loss=list(map(_as_float, exact[: len(self._losses)])),
            batch=_text(self._batches),
            rng=random_states(),
            initial=before.parameter if is_first else before.parameter and shown(before.parameter),
            initial_optimizer=before.optimizer if is_first else before.optimizer and shown(before.optimizer),
            settings=self._changed_settings(trained, engine),
            in_eval_mode=self.models.in_eval_mode(trained) if is_a_new_step else (),
            memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
            device_memory=self.framework.device_memory(),
        )
        self._before, self._losses, self._batches = _Before(), [], []
        return state

    def _changed_settings(self, trained: Trained, engine: Engine) -> Sequence[Mapping[str, float]] | None:
        settings, before = engine.settings(), self._settings.get(trained.model.number)
        self._settings[trained.model.number] = settings
        return None if settings == before else settings


def _groups(tensors: Iterable[Any]) -> Iterator[list[Any]]:
    return ([] if tensor is None else [tensor] for tensor in tensors)


def _split(numbers: Sequence[int], counts: Iterable[int]) -> Iterator[str]:
    start = 0
    for count in counts:
        yield _text(numbers[start : start + count])
        start += count


def _floats(lanes: Sequence[int]) -> tuple[float, ...]:
    return struct.unpack(f"<{len(lanes)}f", struct.pack(f"<{len(lanes)}i", *lanes))


def _as_float(lanes: list[int]) -> float:
    return _floats(lanes)[0] if len(lanes) == 1 else float(struct.unpack("<d", struct.pack("<2i", *lanes))[0])


def _text(numbers: Sequence[int]) -> str:
    return " ".join(f"{number:x}" for number in numbers)
