"""Checking that a file is a shell script, and how bash should be called on it."""

from __future__ import annotations

import os
import re

from repro.compat.files import BOM, crlf_lines
from repro.compat.programs import find_bash
from repro.errors import ReproError
from repro.trace.setup import Setup


def interpreter_words(start: str) -> list[str]:
    """Those of the #! line of a file that starts so."""
    return start.partition("\n")[0][2:].split() if start.startswith("#!") else []


def is_for_a_shell(start: str) -> bool:
    names = [os.path.basename(word) for word in interpreter_words(start) if not word.startswith("-")]
    programs = [name for name in names if name != "env"]
    return not programs or bool(re.fullmatch(r"(ba|da|z|k)?sh\W*", programs[0]))


def bash_command(setup: Setup) -> list[str]:
    content, options = setup.content(), setup.bash_options
    if options is None:
        if setup.script.endswith(".py") or not is_for_a_shell(content):
            raise ReproError(
                f"{setup.script} is not a bash script; put the program that runs it first, such as `python`"
            )
        options = [word for word in interpreter_words(content) if re.fullmatch(r"-[euxv]+", word)]
    source = ["--"] if setup.text is None else ["-c", setup.text]
    return [*setup.wrappers, find_bash(), *options, *source, setup.script, *setup.args]


def saving_faults(setup: Setup) -> list[str]:
    """The script is run as it is, so that the plan shows what these do to it."""
    script, text, faults = setup.script, os.fsencode(setup.content()), []
    if any(crlf_lines(text)):
        faults.append(f"{script} has CRLF line ends, which bash takes for part of each line; convert it with dos2unix")
    if text.startswith(BOM):
        faults.append(f"{script} starts with a BOM, which bash takes for a command; save it without")
    return faults
