"""A recipe's help text."""

from __future__ import annotations

import textwrap

from repro.recipes import Recipe
from repro.recipes.common_options import HARNESS_OPTIONS
from repro.recipes.kit.options import Option, options_of


def usage(recipe: Recipe, program: str) -> str:
    own = [_row(spec.flag + ("" if spec.is_switch else " VALUE"), _help(spec)) for spec in options_of(recipe.options)]
    taken = {*(spec.flag for spec in options_of(recipe.options)), *recipe.own_flags}
    ours = {f"--{name}": row for name, row in HARNESS_OPTIONS.items() if f"--{name}" not in taken}
    common = [_row(f"{flag} {value or ''}", text) for flag, (value, text) in ours.items()]
    sections = [
        f"Usage: {program} [OPTIONS] [-- TRAINER_ARGS]",
        f"{recipe.summary}.",
        "Arguments after -- go to the trainer, and replace the recipe's value of the same name.",
        "\n".join(["Options:", *own]),
        "\n".join(["Options of every recipe:", *common]),
        recipe.example.format(program=program),
    ]
    return "\n\n".join(filter(None, sections))


def _help(spec: Option) -> str:
    if spec.default is None or spec.is_switch:
        return spec.help
    smoke = "" if spec.smoke_default in (None, spec.default) else f" With --smoke: {spec.smoke_default}"
    return f"{spec.help} (default: {spec.default}){'.' if smoke else ''}{smoke}"


def _row(name: str, text: str) -> str:
    first, rest = f"  {name:<28}", " " * 30
    return textwrap.fill(
        text, 110, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
