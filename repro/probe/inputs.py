"""What goes into a step: the samples, the model's inputs, and each use of a global random generator."""

from __future__ import annotations

import weakref
import zlib
from collections import Counter, deque
from typing import Any, Sequence

from .fingerprint import Fingerprints
from .framework import Framework
from .leaves import tensors_in
from .random_states import digest_of_states, random_states
from .schema import Batch, Inputs, Loader
from .sketches import Sketches, Summary

_MOST_SAMPLES, _MOST_INTEGERS, _BUCKETS, _MOST_AHEAD = 4096, 1 << 18, 61, 4096
_MOST_BATCHES, _MOST_OF_A_BATCH = 16, 8


class _Epoch:
    """One pass of a loader."""

    def __init__(self, loader: Loader | None = None) -> None:
        self.is_new, self.loader = True, loader or Loader()
        # What its sampler has given, and its workers have yet to deliver.
        self.ahead: deque[Any] = deque(maxlen=_MOST_AHEAD)
        self.samples: list[list[int]] = []
        self.batches: list[Batch] = []


def _state_of(generator: Any) -> int | None:
    is_of_torch = hasattr(generator, "initial_seed")
    return digest_of_states([generator.get_state()]) if is_of_torch else None


class InputTaker:
    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._fingerprints, self._sketches = Fingerprints(framework), Sketches(framework)
        self._epochs: weakref.WeakKeyDictionary[Any, _Epoch] = weakref.WeakKeyDictionary()
        # A trainer may make a new loader for each epoch, so loaders are numbered by their data sets.
        self._numbers: dict[int, int] = {}
        self._states: dict[str, int] = {}
        self._begin_step()

    def _begin_step(self) -> None:
        self._draws: dict[str, set[str]] = {}
        self._states_at: dict[str, dict[str, int]] = {}
        self._epoch: _Epoch | None = None
        self._floats = Summary(self._framework)
        self._integers: Counter[int] = Counter()
        self._sizes: Counter[int] = Counter()
        self._shapes: set[tuple[int, ...]] = set()
        self._digest = self._calls = self._rows = 0

    def note_draws(self, place: str = "") -> None:
        """Any since the last call were made by `place`: "sampler", "data" or "model"."""
        states = random_states()
        drawn = {name for name, state in states.items() if self._states.get(name, state) != state}
        if drawn and place:
            self._draws.setdefault(place, set()).update(drawn)
            self._states_at.setdefault(place, self._states)
        self._states = states

    def begin_epoch(self, iterator: Any, loader: Any, is_shuffled: bool, is_reused: bool) -> None:
        described = Loader(
            number=self._numbers.setdefault(id(loader.dataset), len(self._numbers) + 1),
            workers=loader.num_workers,
            is_shuffled=is_shuffled,
            is_reused=is_reused,
            sampler_state=_state_of(getattr(getattr(loader, "sampler", None), "generator", None)),
            state=_state_of(getattr(loader, "generator", None)),
        )
        self._epochs[iterator] = _Epoch(described)

    def add_indices(self, iterator: Any, indices: Any) -> None:
        self._epochs.setdefault(iterator, _Epoch()).ahead.append(indices)

    def add_batch(self, iterator: Any, batch: Any) -> None:
        """The last loader of a step is the one that trains. Those before it may be of a validation."""
        epoch = self._epochs.setdefault(iterator, _Epoch())
        if epoch is not self._epoch:
            epoch.samples, epoch.batches = [], []
        self._epoch = epoch
        if len(epoch.batches) < _MOST_BATCHES:
            tensors = [one for one in tensors_in(self._framework, batch) if self._framework.count(one)][
                :_MOST_OF_A_BATCH
            ]
            digests, _ = self._fingerprints.of([one] for one in tensors)
            epoch.batches.append(Batch([f"{one:x}" for one in digests], [list(one.shape) for one in tensors]))
        given = epoch.ahead.popleft() if epoch.ahead else None
        indices: Any = given if isinstance(given, (list, tuple)) else [given]
        if all(hasattr(index, "__index__") for index in indices):
            epoch.samples.append(list(map(int, indices)))
            del epoch.samples[: -max(1, _MOST_SAMPLES // max(1, len(indices)))]

    def add_call(self, tensors: Sequence[Any]) -> None:
        """Of a module that no other has called."""
        framework = self._framework
        data = [part for one in tensors if not framework.needs_gradient(one) for part in framework.parts(one)]
        (digest,), _ = self._fingerprints.of([data])
        self._digest = zlib.crc32(repr((self._digest, digest)).encode())
        self._calls += 1
        # The later ones are often masks and positions, which depend on the padding.
        if first := [one for one in data if one.shape and framework.count(one)][:1]:
            self._add_first(first[0])

    def _add_first(self, tensor: Any) -> None:
        self._rows += tensor.shape[0]
        self._sizes[len(tensor.shape)] += self._framework.count(tensor)
        self._shapes.add(tuple(tensor.shape[1:]))
        if "float" in self._framework.number_format(tensor):
            self._floats.add(tensor)
        elif "complex" not in self._framework.number_format(tensor):
            self._integers.update(int(value) % _BUCKETS for value in tensor.reshape([-1])[:_MOST_INTEGERS].tolist())

    def of_step(self) -> Inputs:
        epoch = self._epoch or _Epoch()
        inputs = Inputs(
            digest=self._digest if self._calls else None,
            calls=self._calls,
            size=max(self._sizes.values(), default=0),
            rows=self._rows,
            shapes=sorted(self._shapes),
            floats=self._floats.finished(self._sketches),
            integers=[self._integers[bucket] for bucket in range(_BUCKETS)] if self._integers else None,
            samples=epoch.samples,
            batches=epoch.batches,
            begins_an_epoch=bool(self._epoch) and epoch.is_new,
            loader=epoch.loader,
            draws={place: sorted(names) for place, names in self._draws.items()},
            states=self._states_at,
        )
        epoch.is_new = False
        self._begin_step()
        return inputs
