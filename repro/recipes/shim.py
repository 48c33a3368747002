"""The shell file that stands in for a ported script, and hands its command line to the recipe."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

_FOLDER = '"$(dirname "$(readlink -f "$0")")"/'
_CALL = rf"""exec repro run {re.escape(_FOLDER)}([\w@%+=:,.-]+|'[^']+') (-- )?"\$@\""""


class Shim(NamedTuple):
    # The name of the file beside it.
    recipe: str
    # A script that reads its own arguments gets them all, even one that is named like an option.
    passes_all: bool

    def text(self) -> str:
        words = '-- "$@"' if self.passes_all else '"$@"'
        call = f"exec repro run {_FOLDER}{shlex.quote(self.recipe)} {words}"
        return f"#!/usr/bin/env bash\n# Takes the old command line.\n{call}\n"

    def arguments(self, words: Sequence[str]) -> tuple[str, ...]:
        """Return what the recipe gets for the shim's words."""
        return ("--", *words) if self.passes_all else tuple(words)


def read_shim(text: str) -> Shim | None:
    """Return None for any other script, also for a shim to which somebody added a command or an #SBATCH line."""
    lines = [line for line in text.splitlines() if not re.match(r"\s*(#(?!SBATCH)|$)", line)]
    call = re.fullmatch(_CALL, lines[0]) if len(lines) == 1 else None
    return Shim(call[1].strip("'"), bool(call[2])) if call else None
