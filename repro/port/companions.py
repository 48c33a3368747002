"""The shell entry point and the golden test that may go with a port."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from repro.port.python_text import string
from repro.port.translation import Translation


def shim(recipe: Path, translation: Translation) -> str:
    # A script that reads its own arguments gets them all, even one that is named like an option.
    is_raw = translation.reads_arguments and not translation.parses_options
    place = f'"$(dirname "$(readlink -f "$0")")"/{shlex.quote(recipe.name)}'
    return f'#!/usr/bin/env bash\n# Takes the old command line.\nexec repro run {place} {"-- " * is_raw}"$@"\n'


def golden_test(recipe: Path, workdir: Path, arguments: Sequence[str]) -> str:
    passed = "".join(f", {string(word)}" for word in arguments)
    return f'''"""`pytest --repro-update` writes the golden, and a later change to the launch fails."""

from collections.abc import Callable
from pathlib import Path

from repro.api import Plan

HERE = Path(__file__).resolve().parent


def test_launch(trace_script: Callable[..., Plan], assert_golden: Callable[[Plan], None]) -> None:
    workdir = HERE / {string(os.path.relpath(workdir, recipe.parent))}
    assert_golden(trace_script(HERE / {string(recipe.name)}{passed}, cwd=workdir))
'''
