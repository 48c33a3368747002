"""All that a recipe file needs. docs/porting.md describes it."""

from repro.compat.shell_values import (
    basename,
    compares,
    dirname,
    divide,
    escapes,
    fields,
    lower,
    matches,
    number,
    remainder,
    split,
    trim,
)
from repro.errors import ReproError
from repro.plan import Plan
from repro.recipes.kit.context import Context
from repro.recipes.kit.options import decimal, integer, natural, one_of, option, whole
from repro.recipes.kit.script import Script
from repro.recipes.kit.trainer_args import Flags, Overrides

__all__ = [
    "Context",
    "Flags",
    "Overrides",
    "Plan",
    "ReproError",
    "Script",
    "basename",
    "compares",
    "decimal",
    "dirname",
    "divide",
    "escapes",
    "fields",
    "integer",
    "lower",
    "matches",
    "natural",
    "number",
    "one_of",
    "option",
    "remainder",
    "split",
    "trim",
    "whole",
]
