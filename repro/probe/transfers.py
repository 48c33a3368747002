"""For the search for silent faults: the weights that a trainer loads, and those that it saves."""

from __future__ import annotations

import os
import threading
from typing import Any, Callable, Sequence

from .fingerprint import Fingerprints
from .framework import Framework
from .leaves import tensors_in
from .schema import Line, Load, Saved
from .state import short_calling_line

_MOST_LOADS, _MOST_SAVES, _MOST_TENSORS = 200, 20, 20_000


class Transfers:
    def __init__(self, write: Callable[[Line], None]) -> None:
        self._write = write
        # The ids of the modules that were given a `state_dict`.
        self.loaded: set[int] = set()
        self._numbers: dict[int, int] = {}
        self._loads = self._saves = 0

    def note_load(self, module: Any, given: int, missing: Sequence[str], unexpected: Sequence[str]) -> None:
        self.loaded.add(id(module))
        self._loads += 1
        if self._loads <= _MOST_LOADS:
            matched = given - len(unexpected)
            number = self._numbers.setdefault(id(module), len(self._numbers) + 1)
            first_names = (str(names[0])[:200] if names else None for names in (unexpected, missing))
            load = Load(number, given, matched + len(missing), matched, *first_names, line=short_calling_line())  # type: ignore[misc]
            self._write(Line(load=load))

    def note_save(self, framework: Framework, step: int, path: str, value: Any) -> None:
        if not step or self._saves >= _MOST_SAVES or threading.current_thread() is not threading.main_thread():
            return
        value = value.state_dict() if hasattr(value, "named_parameters") else value
        tensors = [
            one for one in tensors_in(framework, value, _MOST_TENSORS) if "float" in framework.number_format(one)
        ]
        if tensors:
            self._saves += 1
            text = " ".join(f"{one:x}" for one in Fingerprints(framework).of([one] for one in tensors)[0])
            self._write(Line(saved=Saved(step, os.path.basename(path), text, short_calling_line())))
