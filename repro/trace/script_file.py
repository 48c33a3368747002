"""Checking that a file is a shell script, and how bash should be called on it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from repro.compat.files import BOM, crlf_lines, read_shell_file
from repro.compat.programs import find_bash
from repro.errors import ReproError

SIZE_LIMIT_BYTES = 8 << 20


def bash_command(script: str, cwd: Path, own_text: str | None = None) -> list[str]:
    """With the options of its #! line. `own_text` stands in for the file."""
    text = _read(script, cwd) if own_text is None else os.fsencode(own_text)
    words = os.fsdecode(text.partition(b"\n")[0])[2:].split() if text.startswith(b"#!") else []
    programs = [
        os.path.basename(word) for word in words if not word.startswith("-") and os.path.basename(word) != "env"
    ]
    if script.endswith(".py") or (programs and not re.fullmatch(r"(ba|da|z|k)?sh\W*", programs[0])):
        raise ReproError(f"{script} is not a bash script; name the shell script that launches it")
    return [
        find_bash(),
        *(word for word in words if re.fullmatch(r"-[euxv]+", word)),
        *(["--"] if own_text is None else ["-c", own_text]),
        script,
    ]


def saving_faults(script: str, cwd: Path) -> list[str]:
    """The script is run as it is, so that the plan shows what these do to it."""
    text, faults = _read(script, cwd), []
    if any(crlf_lines(text)):
        faults.append(f"{script} has CRLF line ends, which bash takes for part of each line; convert it with dos2unix")
    if text.startswith(BOM):
        faults.append(f"{script} starts with a BOM, which bash takes for a command; save it without")
    return faults


def script_text(script: str, cwd: Path) -> str:
    return os.fsdecode(_read(script, cwd))


def _read(script: str, cwd: Path) -> bytes:
    return read_shell_file(cwd / script, SIZE_LIMIT_BYTES)
