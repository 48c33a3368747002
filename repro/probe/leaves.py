"""Finding the tensors in a batch, in a module's arguments or in what is saved."""

from __future__ import annotations

import sys
import zlib
from itertools import islice
from typing import Any, Iterator, Mapping

from .framework import Framework

_MOST, _DEEPEST = 1000, 8


def leaves(framework: Framework, value: Any, sorts_keys: bool = True, most: int = _MOST) -> list[Any]:
    """Return tensors, and a checksum of other numbers. Text is left out, since it may be a path or a run's id."""
    return list(islice(_leaves(framework, value, sorts_keys, 0), most))


def tensors_in(framework: Framework, value: Any, most: int = _MOST) -> list[Any]:
    """Return them in their own order, since the first is the main one."""
    return list(filter(framework.is_tensor, leaves(framework, value, False, most)))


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
