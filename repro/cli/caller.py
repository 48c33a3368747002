"""The caller's environment and shell."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from repro.errors import ReproError


def caller_environ() -> dict[str, str]:
    """Our environment as it was given. In the C locale Python adds LC_CTYPE, which the trainer must not inherit."""
    environ = dict(os.environ)
    if environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        try:
            with open("/proc/self/environ", "rb") as file:
                given = [entry for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
        except OSError:
            return environ
        del environ["LC_CTYPE"]
        environ.update(("LC_CTYPE", os.fsdecode(entry.partition(b"=")[2])) for entry in given)
    return environ


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise ReproError("the current directory no longer exists; change to another") from None


def caller_shell(environ: Mapping[str, str]) -> str:
    import shellingham

    try:
        return str(shellingham.detect_shell()[0])
    except (shellingham.ShellDetectionFailure, OSError):
        return os.path.basename(environ.get("SHELL") or "bash")
