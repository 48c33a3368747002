"""Keeping the probe's variables out of the trainer's `os.environ`, while its child processes still get them."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable, Mapping

from .imports import wrap
from .options import VARIABLE
from .state import Probe

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")
Function = Callable[..., Any]


def hide_variables(probe: Probe) -> None:
    options = os.environ[VARIABLE]
    others = [folder for folder in os.environ.get("PYTHONPATH", _SITE).split(":") if folder != _SITE]
    # Only Python's copy changes. A child that simply inherits the environment gets that of the C library.
    copy = os.environ._data  # type: ignore[attr-defined]
    del copy[os.fsencode(VARIABLE)]
    copy.pop(b"PYTHONPATH", None)
    if others:
        copy[b"PYTHONPATH"] = os.fsencode(":".join(others))
    sys.path[:] = [folder for folder in sys.path if folder != _SITE]
    own_path = os.environ.get("PYTHONPATH")

    def with_the_probe(environ: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
        if environ is None and os.environ.get("PYTHONPATH") != own_path:
            environ = os.environ
        if environ is None or VARIABLE in environ or not all(isinstance(name, str) for name in environ):
            return environ
        path = [_SITE, *([os.fsdecode(environ["PYTHONPATH"])] if environ.get("PYTHONPATH") else [])]
        return {**environ, VARIABLE: options, "PYTHONPATH": ":".join(path)}

    def starting(start: Function, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 2:
            args = (*args[:2], with_the_probe(args[2]), *args[3:])
        return start(*args, **kwargs)

    def opening(init: Function, /, *args: Any, **kwargs: Any) -> None:
        if environ := with_the_probe(kwargs.get("env")):
            kwargs["env"] = environ
        init(*args, **kwargs)

    for name in ("execve", "posix_spawn", "posix_spawnp"):
        wrap(os, name, starting)
    probe.after_import("subprocess", lambda subprocess: wrap(subprocess.Popen, "__init__", opening))
