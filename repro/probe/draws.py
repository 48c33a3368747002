"""Finding the trainer's lines that change a global random generator. It is slow, and only for a short experiment."""

from __future__ import annotations

import linecache
import os
import sys
from typing import Any, Callable

from .imports import wrap
from .random_states import random_states
from .state import Probe, is_library, rank_by_variables

_MOST_LINES, _MOST_DRAWS = 30_000, 2000


class Draws:
    def __init__(self, probe: Probe) -> None:
        self._probe, self._pid = probe, os.getpid()
        self._states: dict[str, int] = {}
        self._line = ""
        self._lines = self._draws = 0

    def install(self) -> Callable[[], None]:
        """Gives the function that ends it."""
        # Dynamo would try to compile the tracing function.
        self._probe.after_import("torch", lambda torch: wrap(torch, "compile", self._before_compiling))
        sys.settrace(self._on_call)
        return self._end

    def _end(self) -> None:
        self._lines = _MOST_LINES
        sys.settrace(None)

    def _before_compiling(self, compile_: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._end()
        return compile_(*args, **kwargs)

    def _on_call(self, frame: Any, event: str, argument: object) -> Any:
        return None if is_library(frame.f_code.co_filename) else self._on_line(frame, event, argument)

    def _on_line(self, frame: Any, event: str, argument: object) -> Any:
        self._lines += 1
        if self._lines > _MOST_LINES or self._draws > _MOST_DRAWS or os.getpid() != self._pid:
            self._end()
            return None
        self._probe.safely(self._note_changes)
        # After a return, the caller's line goes on.
        while event == "return" and frame.f_back and is_library((frame := frame.f_back).f_code.co_filename):
            pass
        self._line = f"{os.path.abspath(frame.f_code.co_filename)}:{frame.f_lineno}"
        return self._on_line

    def _note_changes(self) -> None:
        for name, state in random_states().items():
            if self._states.setdefault(name, state) != state:
                self._states[name] = state
                self._draws += 1
                draw = {"generator": name, "line": self._line, "state": state, "rank": rank_by_variables()}
                path, _, number = self._line.rpartition(":")
                draw["is_an_import"] = (
                    linecache.getline(path, int(number or 0)).lstrip().startswith(("import ", "from "))
                )
                self._probe.events.write({"event": "draw", **draw})
