"""Importing a checkout's modules from a copy of another revision, however Python was told of the checkout."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any


class MovedTree:
    """A finder for `sys.meta_path`. An editable install may be a path, or a finder of its own."""

    def __init__(self, checkout: str, copy: str) -> None:
        self._checkout, self._copy = checkout, copy

    def install(self) -> None:
        sys.path[:] = [self._moved(folder) or folder for folder in sys.path]
        sys.meta_path.insert(1, self)

    def _moved(self, path: str) -> str | None:
        """An environment may lie inside the checkout, and so may the probe."""
        is_installed = "-packages" in path or path.startswith((os.path.dirname(os.__file__), os.path.dirname(__file__)))
        if is_installed or not f"{path}/".startswith(f"{self._checkout}/") or f"{path}/".startswith(f"{self._copy}/"):
            return None
        return self._copy + path[len(self._checkout) :]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        finders = (one for one in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(one, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if not (spec and spec.has_location and (moved := self._moved(spec.origin or ""))):
            return spec
        if not os.path.exists(moved):
            raise ModuleNotFoundError(f"No module named {name!r} in the base revision", name=name)
        return importlib.util.spec_from_file_location(name, moved)
