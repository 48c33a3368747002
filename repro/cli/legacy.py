"""What the entry points in legacy_sh/ run."""

from __future__ import annotations

import sys

from repro.errors import guarded


def main() -> int:
    from repro.cli.recipe import run_recipe

    entry_point, recipe, *argv = sys.argv[1:]
    return guarded(lambda: run_recipe(recipe, argv, entry_point))
