"""The stand-in's `torch.npu`. Streams and events are the CPU's, which do nothing."""

import torch
from torch.cpu import Event, Stream, current_stream, stream, synchronize  # noqa: F401


def is_available():
    return True


is_initialized = is_available


def device_count():
    return 2


def current_device():
    return 0


def set_device(_):
    pass


manual_seed_all = set_device


def _is_in_bad_fork():
    return False


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


def get_rng_state(*_):
    return torch.zeros(1, dtype=torch.uint8)


def max_memory_allocated():
    return 0
