"""Loaded into every Python of a deterministic run. It seeds each framework when the trainer imports it.

It stands alone in its folder, and imports nothing from repro, which the trainer's Python may lack.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import itertools
import os
import random
import sys
from typing import Any

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PADDLE_TRAINER_ID", "SLURM_PROCID")


def _seed() -> int:
    """Unseeded ranks draw different numbers, and so must seeded ones."""
    ranks = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdecimal()), 0)


def _numpy(module: Any) -> None:
    module.seed(_seed())
    unseeded, calls = module.default_rng, itertools.count()
    module.default_rng = lambda seed=None: unseeded([_seed(), next(calls)] if seed is None else seed)


def _torch(torch: Any) -> None:
    # torchrun itself computes nothing, and the switches take seconds to load.
    command = getattr(sys, "orig_argv", ())[:4]
    if any(word.endswith(("/torchrun", "torch.distributed.run")) for word in command):
        return
    torch.manual_seed(_seed())
    # With warn_only, attention would keep its faster backward pass, which is not deterministic.
    torch.use_deterministic_algorithms(True)
    cudnn = torch.backends.cudnn
    cudnn.deterministic, cudnn.benchmark = True, False
    # Many trainers switch this on later, and it picks kernels by their timing.
    type(cudnn).benchmark = property(lambda _: False, lambda _, value: None)


def _paddle(paddle: Any) -> None:
    paddle.seed(_seed())


class _AfterImport:
    def __init__(self) -> None:
        self._waiting = {"numpy.random": _numpy, "torch": _torch, "paddle": _paddle}
        self._is_asking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self._waiting or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.origin and hasattr(spec.loader, "exec_module"):
            load = spec.loader.exec_module

            def load_and_seed(module: Any) -> None:
                load(module)
                if module.__name__ in self._waiting:
                    self._waiting.pop(module.__name__)(module)

            spec.loader.exec_module = load_and_seed
        return spec


def _run_the_users_own() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.machinery.PathFinder.find_spec(__name__, [one for one in sys.path if os.path.abspath(one) != here])
    if spec and spec.loader:
        # Ours stays referenced, since the finder's functions need its globals.
        sys.modules["_repro_sitecustomize"] = sys.modules[__name__]
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


random.seed(_seed())
sys.meta_path.insert(0, _AfterImport())
_run_the_users_own()
