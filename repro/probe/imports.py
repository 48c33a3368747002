"""Acting on a module as soon as the trainer has imported it, and replacing its functions."""

from __future__ import annotations

import functools
import importlib.util
import sys
from typing import Any, Callable

Action = Callable[[Any], None]


class AfterImport:
    """A finder for `sys.meta_path`."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Action]] = {}
        self._asked: set[str] = set()

    def add(self, name: str, action: Action) -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._waiting.setdefault(name, []).append(action)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self._waiting or name in self._asked:
            return None
        self._asked.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._asked.remove(name)
        # A loader that serves many modules, as that of a zip file does, must stay as it is.
        if spec and getattr(spec.loader, "name", None) == name:
            load = spec.loader.exec_module

            def load_and_act(module: Any) -> None:
                vars(spec.loader).pop("exec_module", None)
                load(module)
                for action in self._waiting.pop(name, ()):
                    action(sys.modules.get(name, module))

            spec.loader.exec_module = load_and_act
        return spec


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original function, and then the arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, replacement)
