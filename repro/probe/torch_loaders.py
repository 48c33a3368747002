"""torch's loaders in a test: cutting long epochs short, and noting what each worker draws on."""

from __future__ import annotations

import os
import pickle
import random
import sys
import zlib
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Any, Callable, Iterable, Iterator, Sized

from .imports import wrap
from .options import LONG
from .random_states import digest_of_states, random_states
from .state import Probe

Function = Callable[..., Any]
# It would take more than a few seconds to reach the last of so many batches.
_MOST_DRAINED = 1_000_000
_DEEPEST, _MOST_SEARCHED = 4, 30


def is_shuffled(sampler: Any) -> bool:
    """Tell it of a loader, a batch sampler or a sampler, which may each wrap another."""
    for _ in range(5):
        inner = next(
            (one for one in map(_attributes(sampler).get, ("batch_sampler", "sampler")) if one is not None), None
        )
        if _attributes(sampler).get("shuffle") is True or (inner is None and hasattr(sampler, "generator")):
            return True
        sampler = inner
    return False


def _attributes(value: Any) -> dict[str, Any]:
    return getattr(value, "__dict__", {})


class _Cut:
    """The first batches of a sampler, and its true last one."""

    def __init__(self, sampler: Any, batches: Callable[[], Iterable[Any]], length: int, kept: int) -> None:
        self._sampler, self._batches, self._length, self._kept = sampler, batches, length, kept

    def __len__(self) -> int:
        return self._kept + 1

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self._batches())
        yield from islice(batches, self._kept)
        yield from deque(batches, maxlen=1) if self._length <= _MOST_DRAINED else islice(batches, 1)

    def as_event(self) -> dict[str, Any]:
        indices = getattr(self._sampler, "sampler", None)
        return {
            "event": "cut",
            "batches": self._length,
            "kept": len(self),
            "has_last": self._length <= _MOST_DRAINED,
            "is_shuffled": is_shuffled(self._sampler),
            "samples": len(indices) if isinstance(indices, Sized) else None,
        }

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_sampler"), name)


def cut_long_loaders(torch: Any, probe: Probe) -> None:
    """Their lengths say so too, so that the trainer meets a small data set. Libraries wrap the batch sampler."""
    data, options = torch.utils.data, probe.options
    whole_batches, whole_length = data.BatchSampler.__iter__, data.BatchSampler.__len__
    noted: list[dict[str, Any]] = []

    def cut(sampler: Any, batches: Callable[[], Iterable[Any]], length_of: Callable[[Any], int]) -> _Cut | None:
        if options.cuts_only_shuffled and not is_shuffled(sampler):
            return None
        # accelerate shares the batches out afterwards.
        is_of_one_rank = hasattr(getattr(sampler, "sampler", sampler), "num_replicas")
        kept = (
            options.kept_batches
            * probe.accumulation
            * (1 if is_of_one_rank else int(os.environ.get("WORLD_SIZE", "1")))
        )
        with suppress(TypeError, NotImplementedError):
            if (length := length_of(sampler)) > max(LONG, kept + 1):
                short = _Cut(sampler, batches, length, kept)
                probe.safely(note, short)
                return short
        return None

    def note(short: _Cut) -> None:
        if (event := short.as_event()) not in noted:
            noted.append(event)
            probe.events.write(event)

    def of_a_batch_sampler(sampler: Any) -> _Cut | None:
        is_plain = all(
            getattr(type(sampler), name) is getattr(data.BatchSampler, name) for name in ("__iter__", "__len__")
        )
        return cut(sampler, lambda: whole_batches(sampler), whole_length) if is_plain else None

    def batches(original: Function, sampler: Any) -> Any:
        return iter(of_a_batch_sampler(sampler) or original(sampler))

    def length(original: Function, sampler: Any) -> Any:
        return len(short) if (short := of_a_batch_sampler(sampler)) else original(sampler)

    def index_sampler(loader: Any, original: Function = data.DataLoader._index_sampler.fget) -> Any:
        sampler = original(loader)
        return cut(sampler, lambda: sampler, len) or sampler

    wrap(data.BatchSampler, "__iter__", batches)
    wrap(data.BatchSampler, "__len__", length)
    data.DataLoader._index_sampler = property(index_sampler)


def follow_workers(torch: Any, probe: Probe) -> None:
    """Workers that begin with one state, and end their first batch with one state, have drawn the same numbers."""
    noted: set[int] = set()

    def states_in(dataset: Any) -> dict[str, int]:
        beside = list(_attributes(sys.modules.get(type(dataset).__module__)).items())
        of_its_module = (pair for name, one in beside for pair in _generators_in(one, name, torch, _DEEPEST))
        return {
            **random_states(),
            **dict(of_its_module),
            **dict(_generators_in(dataset, type(dataset).__name__, torch, 0)),
        }

    def fetching(fetch: Function, fetcher: Any, indices: Any) -> Any:
        worker = torch.utils.data.get_worker_info()
        if not worker or os.getpid() in noted:
            return fetch(fetcher, indices)
        noted.add(os.getpid())
        before = probe.safely(states_in, fetcher.dataset) or {}
        batch = fetch(fetcher, indices)
        after = probe.safely(states_in, fetcher.dataset) or {}
        drawn = {
            name: zlib.crc32(repr((before[name], after.get(name))).encode())
            for name in before
            if before[name] != after.get(name)
        }
        # The workers of one epoch share the seed from which their own are counted.
        epoch = f"{os.getppid()} {worker.seed - worker.id}"
        probe.safely(probe.events.write, {"event": "worker", "epoch": epoch, "worker": worker.id, "drawn": drawn})
        return batch

    wrap(torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch", fetching)


def _generators_in(value: Any, name: str, torch: Any, depth: int) -> Iterator[tuple[str, int]]:
    numpy = sys.modules.get("numpy.random")
    if isinstance(value, torch.Generator):
        yield name, digest_of_states([value.get_state()])
    elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        yield name, hash(value.getstate()[1])
    elif numpy and isinstance(value, (numpy.Generator, numpy.RandomState)):
        state = value.bit_generator.state if isinstance(value, numpy.Generator) else value.get_state(legacy=False)
        yield name, zlib.crc32(pickle.dumps(state))
    elif depth < _DEEPEST and not isinstance(value, (type, type(sys))):
        is_a_list = isinstance(value, (list, tuple))
        inner = enumerate(value) if is_a_list else {**vars(type(value)), **_attributes(value)}.items()
        for key, one in islice(((key, one) for key, one in inner if not str(key).startswith("__")), _MOST_SEARCHED):
            if not isinstance(one, (str, bytes, int, float, dict, torch.Tensor)) and type(one).__name__ != "ndarray":
                yield from _generators_in(one, f"{name}.{key}", torch, depth + 1)
