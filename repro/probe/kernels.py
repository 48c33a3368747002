"""torch's switches for kernels that give the same result each time."""

from __future__ import annotations

import sys
from typing import Any

from .imports import wrap
from .options import Options


def pin_kernels(torch: Any, options: Options) -> None:
    # torchrun itself computes nothing, and the switches take seconds to load.
    if any(word.endswith(("/torchrun", "torch.distributed.run")) for word in getattr(sys, "orig_argv", ())[:4]):
        return
    if options.one_thread:
        torch.set_num_threads(1)
        wrap(torch, "set_num_threads", lambda *_: None)
    if options.deterministic_kernels:
        # With warn_only, attention would keep its faster backward pass, which is not deterministic.
        torch.use_deterministic_algorithms(True)
        cudnn = torch.backends.cudnn
        cudnn.deterministic, cudnn.benchmark = True, False
        # Many trainers switch this on later, and it picks kernels by their timing.
        type(cudnn).benchmark = property(lambda _: False, lambda _, value: None)
