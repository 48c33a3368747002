"""Noting each seed that the trainer takes from the system, and giving a fixed one in its place where that is asked."""

from __future__ import annotations

import os
import sys
import zlib
from collections import Counter
from typing import Any, Callable

from .imports import wrap
from .state import Probe, calling_line, rank_by_variables

_MOST_NOTED = 20


class Seeds:
    def __init__(self, probe: Probe) -> None:
        self._probe, self._seeds, self._forced = probe, probe.options.seeds, probe.options.forced
        self._rank = rank_by_variables()
        # Which child of which child this process is. Workers and epochs must not repeat each other's numbers.
        self._lineage: list[int] = []
        self._counts: Counter[str] = Counter()
        self._noted: set[str | None] = set()
        self._seeders: dict[Callable[[int], Any], str] = {}

    def install(self) -> None:
        after_import = self._probe.after_import
        after_import("random", self._python)
        after_import("numpy.random", self._numpy)
        after_import("torch", self._torch)
        after_import("paddle", lambda paddle: self._seed_by(paddle, "seed", "torch"))
        after_import("multiprocessing.spawn", lambda spawn: wrap(spawn, "prepare", self._in_a_spawned_child))
        os.register_at_fork(before=lambda: self._counts.update(["fork"]), after_in_child=self._in_a_forked_child)

    def _entropy(self, kind: str, *more: int) -> list[int]:
        child = [zlib.crc32(repr((kind, self._lineage)).encode()) | 1] if self._lineage else []
        return [self._rank + (self._seeds[kind] << 20), *more, *child]

    def _first(self, kind: str) -> int:
        """In a rank's own process it is the rank, on which stored golden curves depend."""
        entropy = self._entropy(kind)
        return zlib.crc32(repr(entropy).encode()) if self._lineage else entropy[0]

    def _next(self, kind: str, counter: str) -> list[int]:
        self._counts[counter] += 1
        return self._entropy(kind, self._counts[counter] - 1)

    def _next_number(self, kind: str) -> int:
        return zlib.crc32(repr((kind, self._next(kind, kind))).encode())

    def _in_a_forked_child(self) -> None:
        self._lineage = [*self._lineage, self._counts["fork"]]
        self._counts.clear()

    def _in_a_spawned_child(self, prepare: Callable[[Any], None], data: dict[str, Any]) -> None:
        """None of the trainer's code has run in it yet."""
        self._lineage = [zlib.crc32(os.fsencode(data.get("name", "")))]
        for seed, kind in self._seeders.items():
            seed(self._first(kind))
        prepare(data)

    def _seed_by(self, module: Any, name: str, kind: str) -> None:
        """`name` is the function that seeds the module's global generator."""
        if kind not in self._seeds:
            return

        def pinned(seed: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            is_given = any(value is not None for value in (*args[:1], *kwargs.values()))
            if kind in self._forced:
                event = {
                    "event": "seed",
                    "generator": kind,
                    "line": calling_line(),
                    "given": repr((args, kwargs))[:200],
                }
                self._probe.safely(self._probe.events.write, {**event, "rank": self._rank})
            return seed(*args, **kwargs) if is_given and kind not in self._forced else seed(self._next_number(kind))

        self._seeders[getattr(module, name)] = kind
        getattr(module, name)(self._first(kind))
        wrap(module, name, pinned)

    def _python(self, random: Any) -> None:
        if "python" in self._seeds:
            # Python gives each forked child a new seed.
            seed = random.seed
            os.register_at_fork(after_in_child=lambda: seed(self._first("python")))
        self._seed_by(random, "seed", "python")
        wrap(random.Random, "seed", self._python_generator)

    def _python_generator(self, seed: Callable[..., None], generator: Any, a: Any = None, version: int = 2) -> None:
        # The names of temporary files must stay unique.
        maker = sys._getframe(2).f_back
        if a is None and not (maker and maker.f_globals.get("__name__") == "tempfile") and self._is_pinned_here():
            a = self._next_number("generator")
        seed(generator, a, version)

    def _numpy(self, module: Any) -> None:
        self._seed_by(module, "seed", "numpy")
        # Every kind of generator takes its entropy from this.
        wrap(module.bit_generator, "randbits", self._numpy_entropy)
        if "generator" in self._seeds:
            wrap(module, "default_rng", self._default_rng)

    def _numpy_entropy(self, randbits: Callable[[int], int], bits: int) -> int:
        return self._next_number("generator") if self._is_pinned_here() else randbits(bits)

    def _default_rng(self, default_rng: Callable[[Any], Any], seed: Any = None) -> Any:
        is_unseeded = seed is None or "generator" in self._forced
        return default_rng(self._next("generator", "default_rng") if is_unseeded and self._is_pinned_here() else seed)

    def _torch(self, torch: Any) -> None:
        manual_seed = torch.manual_seed
        self._seed_by(torch, "manual_seed", "torch")
        if "torch" in self._seeds:
            torch.seed = torch.random.seed = lambda: manual_seed(self._next_number("torch")).initial_seed()

    def _is_pinned_here(self) -> bool:
        """For a generator that is being made with no seed."""
        if len(self._noted) < _MOST_NOTED:
            self._probe.safely(self._note_generator)
        return "generator" in self._seeds

    def _note_generator(self) -> None:
        if (line := calling_line()) not in self._noted:
            self._noted.add(line)
            self._probe.events.write({"event": "generator", "line": line, "is_in_an_import": _is_in_an_import()})


def _is_in_an_import() -> bool:
    """Libraries make generators of their own as they load."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return bool(frame) and "-packages/" in frame.f_code.co_filename
