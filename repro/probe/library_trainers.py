"""For a test: handing a checkpoint to a library's trainer, and letting it save sooner."""

from __future__ import annotations

import importlib
import inspect
import sys
from typing import Any, Callable

from .imports import wrap
from .state import Probe

# The module that defines each `Trainer`, and ours for it.
_ADAPTERS = {
    "transformers.trainer": "of_transformers",
    "lightning.pytorch.trainer.trainer": "of_lightning",
    "pytorch_lightning.trainer.trainer": "of_lightning",
}
# These make flags of a function's arguments, and then call it.
_CALLING_PARSERS = ("click", "fire", "typer", "tyro")


def follow_trainers(probe: Probe) -> None:
    def follow(module: Any) -> None:
        importlib.import_module(f".{_ADAPTERS[module.__name__]}", __package__).follow(module, probe)

    for name in _ADAPTERS:
        probe.after_import(name, follow)


def follow_trainer(probe: Probe, kind: type, method: str, parameter: str, save_sooner: Callable[[Any], None]) -> None:
    """`method` trains, and takes a checkpoint as `parameter`."""
    has_resumed_by_itself = False

    def training(train: Callable[..., Any], trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal has_resumed_by_itself
        library = kind.__module__.partition(".")[0]
        event = {"event": "trainer", "library": library, "parameter": parameter}
        probe.safely(probe.events.write, {**event, "parser": probe.safely(_parser_that_gave, parameter)})
        if probe.options.kept_batches:
            probe.safely(save_sooner, trainer)
        call = inspect.signature(train).bind(trainer, *args, **kwargs)
        has_resumed_by_itself |= bool(call.arguments.get(parameter))
        if probe.options.checkpoint and not has_resumed_by_itself:
            call.arguments[parameter] = probe.options.checkpoint
        return train(*call.args, **call.kwargs)

    wrap(kind, method, training)


def _parser_that_gave(parameter: str) -> str:
    """Return the parser that called a running function with an argument of that name, if any did."""
    frame = sys._getframe()
    while caller := frame.f_back:
        package = str(caller.f_globals.get("__name__")).partition(".")[0]
        code = frame.f_code
        if package in _CALLING_PARSERS and parameter in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            return package
        frame = caller
    return ""
