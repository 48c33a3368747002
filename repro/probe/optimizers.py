"""The optimizers that a process has made, also those that have not yet taken a step."""

from __future__ import annotations

import weakref
from typing import Any, Callable, Iterator

from .engine import Engine
from .state import short_calling_line


class Optimizers:
    def __init__(self) -> None:
        self._alive: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._made: dict[int, tuple[Callable[[Any], Engine], str | None]] = {}
        self.has_had_any = False

    def add(self, optimizer: Any, engine_of: Callable[[Any], Engine]) -> None:
        self.has_had_any = True
        self._alive[id(optimizer)] = optimizer
        self._made[id(optimizer)] = engine_of, short_calling_line()

    def engines(self) -> list[Engine]:
        return [self._made[key][0](optimizer) for key, optimizer in list(self._alive.items())]

    def held(self) -> Iterator[int]:
        """Give the id of each parameter that one of them updates."""
        return (id(parameter) for engine in self.engines() for parameter in engine.parameters())

    def line_of(self, optimizer: Any) -> str | None:
        return self._made[id(optimizer)][1] if id(optimizer) in self._alive else None
