"""The golden test that may go with a port."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from repro.port.python_text import string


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
