"""The modules beside a recipe file, which it imports as it would under `python recipe.py`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class Neighbours:
    """A finder, since on `sys.path` a `random.py` of the folder would also replace the one that repro imports."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None or not self._has(name):
            return None
        return PathFinder.find_spec(name, [self._folder, *sys.path])

    def _has(self, name: str) -> bool:
        if name in sys.stdlib_module_names or name in ("repro", "__main__"):
            return False
        return PathFinder.find_spec(name, [self._folder]) is not None

    def forget_namesakes(self) -> None:
        """Drop the modules of the same names that another recipe or a test has imported."""
        for top in {name.partition(".")[0] for name in sys.modules}:
            own = os.path.join(self._folder, top)
            if (os.path.isfile(f"{own}.py") or os.path.isfile(f"{own}/__init__.py")) and self._has(top):
                for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                    del sys.modules[name]

    @contextmanager
    def importable(self) -> Iterator[None]:
        # A recipe changes nothing, so it leaves no __pycache__.
        wrote_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            sys.dont_write_bytecode = wrote_none
