"""Acting on a module as soon as the trainer has imported it, and replacing its functions."""

from __future__ import annotations

import functools
import importlib.util
import operator
import sys
from types import FunctionType, MethodType, ModuleType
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


def wrap(owner: Any, name: str, wrapper: Callable[..., Any], is_traced: Callable[[], bool] | None = None) -> Any:
    """Replace a function, and return the replacement. `wrapper` gets the original, and then the arguments.

    While `is_traced` holds, a compiler reads the call, and must find only the original.
    """
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        if is_traced is not None and is_traced():
            return original(*args, **kwargs)
        return wrapper(original, *args, **kwargs)

    # pickle finds a function by these two names, and must arrive at the same object.
    if isinstance(owner, type):
        replacement.__module__, replacement.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    elif isinstance(owner, ModuleType):
        replacement.__module__, replacement.__qualname__ = owner.__name__, name
    is_pickled_by_value = isinstance(owner, type) and (owner.__module__ == "__main__" or "<" in owner.__qualname__)
    if is_pickled_by_value or not isinstance(owner, (type, ModuleType)):
        setattr(owner, name, _PickledAsTheOriginal(replacement))
    else:
        setattr(owner, name, replacement)
    return replacement


def wrap_in_subclasses(
    base: type, name: str, wrapper: Callable[..., Any], is_traced: Callable[[], bool] | None = None
) -> None:
    """Wrap a method wherever the class or a subclass defines it, also a later one. Only the outermost call is seen."""

    def wrap_in(owner: type) -> None:
        def outermost(original: Callable[..., Any], instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            if next(kind for kind in type(instance).__mro__ if name in vars(kind)) is owner:
                return wrapper(original, instance, *args, **kwargs)
            return original(instance, *args, **kwargs)

        if isinstance(vars(owner).get(name), (FunctionType, _PickledAsTheOriginal)):
            wrap(owner, name, outermost, is_traced)

    earlier = vars(base).get("__init_subclass__")

    def on_a_subclass(owner: type, /, **kwargs: Any) -> None:
        (earlier.__get__(None, owner) if earlier else super(base, owner).__init_subclass__)(**kwargs)  # type: ignore[arg-type]
        wrap_in(owner)

    for owner in subclasses_of(base):
        wrap_in(owner)
    base.__init_subclass__ = classmethod(on_a_subclass)  # type: ignore[assignment,method-assign]


def subclasses_of(base: type) -> set[type]:
    """Return it with all that derive from it."""
    kinds, pending = set(), [base]
    while pending:
        kinds.add(kind := pending.pop())
        pending += type.__subclasses__(kind)
    return kinds


class _PickledAsTheOriginal:
    """A replacement in an object that is pickled with all that it holds, as the trainer's own classes are."""

    __wrapped__: Any

    def __init__(self, replacement: Any) -> None:
        vars(self).update(vars(replacement), __name__=replacement.__name__, _call=replacement)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["_call"](*args, **kwargs)

    def __get__(self, instance: Any, _: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)
