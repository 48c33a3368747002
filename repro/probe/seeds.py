"""Noting each seed that the trainer takes from the system, and giving a fixed one in its place where that is asked."""

from __future__ import annotations

import os
import sys
import weakref
import zlib
from collections import Counter
from typing import Any, Callable

from .imports import wrap
from .state import Probe, calling_line, rank_by_variables

_MOST_NOTED, _MOST_OF_A_LINE = 20, 20


class Seeds:
    def __init__(self, probe: Probe) -> None:
        self._probe, self._seeds, self._forced = probe, probe.options.seeds, probe.options.forced
        self._rank = rank_by_variables()
        # Which child of which child this process is. Workers and epochs must not repeat each other's numbers.
        self._lineage: list[int] = []
        self._counts: Counter[str] = Counter()
        self._noted: Counter[str | None] = Counter()
        # A `random.Random()` may get its seed on the next line.
        self._last_unseeded: tuple[weakref.ref[Any], str | None] | None = None
        self._seeded_later: set[str | None] = set()
        self._seeds_at: Counter[str | None] = Counter()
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
        self._seeds_at.clear()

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
            self._note_seed(kind, (args, kwargs) if is_given else None)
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
        is_for_a_file = maker and maker.f_globals.get("__name__") == "tempfile"
        self._probe.safely(self._note_a_later_seed, generator, a is not None)
        if not is_for_a_file and self._replaces(a):
            a = self._next_number("generator")
        seed(generator, a, version)

    def _note_a_later_seed(self, generator: Any, has_a_seed: bool) -> None:
        earlier = self._last_unseeded
        self._last_unseeded = None if has_a_seed else (weakref.ref(generator), calling_line())
        if has_a_seed and earlier and earlier[0]() is generator and earlier[1] not in self._seeded_later:
            self._seeded_later.add(earlier[1])
            self._probe.events.write({"event": "seeded", "line": earlier[1]})

    def _numpy(self, module: Any) -> None:
        self._seed_by(module, "seed", "numpy")
        # Every kind of generator takes its entropy from this.
        wrap(module.bit_generator, "randbits", self._numpy_entropy)
        if "generator" in self._seeds:
            wrap(module, "default_rng", self._default_rng)

    def _numpy_entropy(self, randbits: Callable[[int], int], bits: int) -> int:
        return self._next_number("generator") if self._is_pinned_here() else randbits(bits)

    def _default_rng(self, default_rng: Callable[[Any], Any], seed: Any = None) -> Any:
        return default_rng(self._next("generator", "default_rng") if self._replaces(seed) else seed)

    def _torch(self, torch: Any) -> None:
        manual_seed = torch.manual_seed
        self._seed_by(torch, "manual_seed", "torch")
        if "torch" in self._seeds:
            for owner in (torch, torch.random):
                wrap(owner, "seed", lambda _: manual_seed(self._next_number("torch")).initial_seed())
            # TorchScript knows it by its identity.
            torch.jit._builtins._register_builtin(torch.manual_seed, "aten::manual_seed")
        if self._probe.options.finds_draws:
            wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__init__", self._before_an_epoch)

    def _before_an_epoch(self, init: Callable[..., None], iterator: Any, loader: Any) -> None:
        """The methods of a `torch.Generator` cannot be replaced, so its seed is seen where a loader uses it."""
        for generator in dict.fromkeys(filter(None, (loader.generator, getattr(loader.sampler, "generator", None)))):
            if hasattr(generator, "initial_seed") and self._replaces(generator.initial_seed(), "loader"):
                generator.manual_seed(self._next_number("generator"))
        init(iterator, loader)

    def _replaces(self, seed: Any, owner: str = "") -> bool:
        """Whether a generator of the trainer's own gets our seed in place of that one."""
        if seed is None:
            return self._is_pinned_here()
        if isinstance(seed, (float, list, tuple)) or hasattr(seed, "__index__"):
            self._note_seed("generator", seed, owner)
            return "generator" in self._forced
        return False

    def _note_seed(self, kind: str, given: object, owner: str = "") -> None:
        """Two runs with every seed pinned give the same here, unless it comes from the clock or the like."""
        if not self._probe.options.finds_draws:
            return
        line = calling_line()
        self._seeds_at[line] += 1
        if self._seeds_at[line] <= _MOST_OF_A_LINE:
            event = {"event": "seed", "generator": kind, "line": line, "rank": self._rank, "owner": owner}
            shown = None if given is None else repr(given)[:200]
            self._probe.safely(self._probe.events.write, {**event, "given": shown, "worker": self._lineage})

    def _is_pinned_here(self) -> bool:
        """For a generator that is being made with no seed."""
        if len(self._noted) < _MOST_NOTED:
            self._probe.safely(self._note_generator)
        return "generator" in self._seeds

    def _note_generator(self) -> None:
        line = calling_line()
        self._noted[line] += 1
        if self._noted[line] <= 2:
            event = {"event": "generator", "line": line, "is_in_an_import": _is_in_an_import()}
            self._probe.events.write({**event, "is_repeated": self._noted[line] > 1 or bool(self._lineage)})


def _is_in_an_import() -> bool:
    """Libraries make generators of their own as they load."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return bool(frame) and "-packages/" in frame.f_code.co_filename
