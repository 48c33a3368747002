"""A recipe's help text."""

from __future__ import annotations

import textwrap

from repro.cli.arguments import HARNESS_OPTIONS
from repro.recipes import RECIPES, Recipe
from repro.recipes.kit.options import Option, options_of


def usage(recipe: Recipe, program: str) -> str:
    own = [_row(spec.flag + ("" if spec.is_switch else " VALUE"), _help(spec)) for spec in options_of(recipe.options)]
    common = [_row(f"--{name} {value or ''}", text) for name, (value, text) in HARNESS_OPTIONS.items()]
    sections = [
        f"Usage: {program} [OPTIONS] [-- TRAINER_ARGS]",
        f"{RECIPES[recipe.name]}.",
        "Arguments after -- go to the trainer, and replace the recipe's value of the same name.",
        "\n".join(["Options:", *own]),
        "\n".join(["Options of every recipe:", *common]),
        recipe.example.format(program=program),
    ]
    return "\n\n".join(sections)


def _help(spec: Option) -> str:
    return spec.help if spec.default is None or spec.is_switch else f"{spec.help} (default: {spec.default})"


def _row(name: str, text: str) -> str:
    first, rest = f"  {name:<28}", " " * 30
    return textwrap.fill(
        text, 110, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
