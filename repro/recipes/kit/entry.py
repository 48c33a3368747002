"""`python recipe.py`, which is `repro run recipe.py`."""

from __future__ import annotations

import ast
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

# The current directory stays off the path, as it does for the `repro` program.
_START = """import sys
sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]
from repro.cli.main import main
sys.exit(main())"""


def repro_command() -> list[str]:
    """Return the words that start this repro, whatever is on PATH."""
    return [sys.executable, "-c", _START, str(Path(__file__).parents[3])]


def run_recipe(path: str) -> NoReturn:
    """Replace this process with `repro run PATH`, and hand it the command line."""
    environ = dict(os.environb)
    # In the C locale Python has added LC_CTYPE, which the trainer must not inherit.
    with suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            environ.pop(b"LC_CTYPE", None)
    sys.stdout.flush()
    os.execve(sys.executable, [*repro_command(), "run", "--", os.path.relpath(path), *sys.argv[1:]], environ)


def defines_a_recipe(tree: ast.Module) -> bool:
    return {"Options", "plan"} <= {getattr(node, "name", None) for node in tree.body}


def calls_after_plan(source: bytes | str) -> set[str] | None:
    """Return what a recipe file calls once it has defined `plan`, or None for any other file."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return None
    if not defines_a_recipe(tree):
        return None
    start = [getattr(node, "name", None) for node in tree.body].index("plan")
    statements = (node for node in tree.body[start:] if not isinstance(node, ast.FunctionDef | ast.ClassDef))
    return {ast.unparse(node.func) for one in statements for node in ast.walk(one) if isinstance(node, ast.Call)}


def run_if_idle() -> None:
    """Run a recipe that Python was started on and that has no `__main__` block. It would do nothing, and succeed."""
    path = getattr(sys.modules.get("__main__"), "__file__", None)
    if not path or not path.endswith(".py") or sys.flags.inspect:
        return
    try:
        source = Path(path).read_bytes()
    except OSError:
        return
    if b"def plan(" in source and calls_after_plan(source) == set():
        run_recipe(path)
