"""Finding a program as the shell would, and the Python behind it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from repro.errors import ReproError


def find_program(name: str, environ: Mapping[str, str], cwd: Path) -> Path | None:
    """Search PATH, then the folder of our own Python, whose environment may not be activated."""
    folders = [*environ.get("PATH", os.defpath).split(":"), os.path.dirname(sys.executable)]
    for folder in [""] if "/" in name else folders:
        candidate = os.path.join(cwd, folder, name)
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            return Path(candidate)
    return None


def python_behind(program: Path, environ: Mapping[str, str]) -> Path | None:
    """The interpreter of a console script such as torchrun."""
    try:
        with program.open("rb") as file:
            first_line = os.fsdecode(file.readline(4096))
    except OSError:
        return None
    for word in first_line[2:].split() if first_line.startswith("#!") else ():
        if os.path.basename(word).startswith("python"):
            return find_program(word, environ, program.parent)
    # pyenv's shims, and pip's scripts in a long path, are shell wrappers that lie beside their Python.
    return find_program(str(program.with_name("python")), environ, program.parent)


def find_bash() -> str:
    import shutil

    if bash := shutil.which("bash") or shutil.which("bash", path=os.defpath):
        return bash
    raise ReproError("scripts need bash, which is not on PATH")
