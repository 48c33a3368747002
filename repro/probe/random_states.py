"""A short digest of each global random generator's state. None of them waits for a device."""

from __future__ import annotations

import ctypes
import pickle
import sys
import zlib
from typing import Any

NAMES = {"random": "python", "numpy.random": "numpy", "torch": "torch", "paddle": "paddle"}
TOLD = {
    "python": "Python's `random`",
    "numpy": "NumPy's global generator",
    "torch": "torch's generator",
    "paddle": "Paddle's generator",
}


def random_states() -> dict[str, int]:
    return {name: state for module, name in NAMES.items() if (state := state_of(module)) is not None}


def state_of(name: str) -> int | None:
    module = sys.modules.get(name)
    if not module or getattr(module.__spec__, "_initializing", False):
        return None
    return digest_of(module)


def digest_of(module: Any) -> int:
    if module.__name__ == "random":
        return hash(module.getstate()[1]) & 0xFFFFFFFF
    if module.__name__ == "numpy.random":
        return zlib.crc32(pickle.dumps(module.get_state(legacy=False)))
    if module.__name__ == "paddle":
        return zlib.crc32(pickle.dumps(module.get_rng_state()))
    devices = (getattr(module, kind, None) for kind in ("cuda", "npu"))
    states = [module.get_rng_state(), *(one.get_rng_state() for one in devices if one and one.is_initialized())]
    return digest_of_states(states)


def digest_of_states(states: list[Any]) -> int:
    """Of torch's generators."""
    return zlib.crc32(b"".join(ctypes.string_at(state.data_ptr(), state.numel()) for state in states))
