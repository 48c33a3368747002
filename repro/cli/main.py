"""`repro COMMAND`."""

from __future__ import annotations

import gc
import importlib
import sys
from collections.abc import Sequence

from repro import __version__, messages
from repro.cli.commands import COMMANDS, GROUPS
from repro.errors import ReproError, guarded
from repro.recipes import RECIPES


def main(argv: Sequence[str] | None = None) -> int:
    if argv is not None:
        return guarded(lambda: _dispatch(list(argv)))
    # Looking for cycles among what the imports make, and again at the exit, is a good part of a dry run.
    gc.set_threshold(50_000)
    status = guarded(lambda: _dispatch(sys.argv[1:]))
    gc.freeze()
    return status


def _dispatch(argv: list[str]) -> int:
    name = argv[0] if argv else ""
    if name in RECIPES:
        from repro.cli.recipe import run_recipe

        return run_recipe(name, argv[1:])
    if name in COMMANDS:
        return int(importlib.import_module(f"repro.cli.{name}").main(argv[1:]))
    if name == "--version":
        messages.say(f"repro {__version__}")
    elif name in ("-h", "--help"):
        messages.say(_usage())
    elif not name:
        messages.note(_usage())
        return 1
    else:
        raise ReproError(f"unknown command {name!r}; choose from {', '.join([*RECIPES, *COMMANDS])}")
    return 0


def _usage() -> str:
    lines = ["Usage: repro COMMAND [ARGS]", "       repro RECIPE [OPTIONS] [-- TRAINER_ARGS]"]
    groups = {title: {name: one.summary for name, one in group.items()} for title, group in GROUPS.items()}
    for title, entries in {**groups, "Recipes": RECIPES}.items():
        lines += ["", f"{title}:", *(f"  {name:<15}{summary}" for name, summary in entries.items())]
    return "\n".join([*lines, "", "Each takes --help. Start with `repro test python train.py`."])
