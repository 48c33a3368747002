"""For a test of resuming: ending a trainer as a kill would, and handing a checkpoint to a library's trainer."""

from __future__ import annotations

import inspect
import os
import time
from contextlib import suppress
from functools import partial
from typing import Any, Callable, NoReturn

from .imports import wrap
from .options import STOPPED
from .state import Probe

# The method of each module's `Trainer` that trains, and its parameter for a checkpoint.
_TRAINERS = {
    "transformers.trainer": ("train", "resume_from_checkpoint"),
    "lightning.pytorch.trainer.trainer": ("fit", "ckpt_path"),
    "pytorch_lightning.trainer.trainer": ("fit", "ckpt_path"),
}
_OTHER_RANKS_SECONDS = 10


def follow_trainers(probe: Probe) -> None:
    def training(module: str, parameter: str, train: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        library = module.partition(".")[0]
        probe.safely(probe.events.write, {"event": "trainer", "library": library, "parameter": parameter})
        call = inspect.signature(train).bind(*args, **kwargs)
        if probe.options.checkpoint and not call.arguments.get(parameter):
            call.arguments[parameter] = probe.options.checkpoint
        return train(*call.args, **call.kwargs)

    def follow(module: Any) -> None:
        method, parameter = _TRAINERS[module.__name__]
        wrap(module.Trainer, method, partial(training, module.__name__, parameter))

    for name in _TRAINERS:
        probe.after_import(name, follow)


def end_as_if_killed(probe: Probe) -> NoReturn:
    """No handler runs and no buffer is written. The status is 0, so that no launcher starts the rank again."""
    folder, launch = probe.options.folder, f"{probe.options.launch}-"

    def count(ending: str) -> int:
        return sum(name.startswith(launch) and name.endswith(ending) for name in os.listdir(folder))

    with suppress(OSError):
        for name in (f"{launch}{os.getpid()}.killed", STOPPED):
            os.close(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT, 0o666))
        # A rank whose peer has gone would fail in the middle of its step.
        deadline = time.monotonic() + _OTHER_RANKS_SECONDS
        while count(".killed") < count(".steps") and time.monotonic() < deadline:
            time.sleep(0.01)
    os._exit(0)
