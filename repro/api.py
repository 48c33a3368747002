"""What a recipe is written with. docs/reference/porting.md describes it."""

from repro.compat.shell_values import (
    Words,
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
from repro.recipes.kit.ascend import ASCEND_ENV_HELP
from repro.recipes.kit.context import Context
from repro.recipes.kit.entry import run_if_idle, run_recipe
from repro.recipes.kit.nodes import check_rank, node_log, torchrun
from repro.recipes.kit.options import (
    count,
    decimal,
    host,
    integer,
    natural,
    one_of,
    option,
    parse_value,
    port,
    rank,
    required,
    whole,
)
from repro.recipes.kit.script import Script
from repro.recipes.kit.trainer_args import Flags, Overrides, hydra_text

__all__ = [
    "ASCEND_ENV_HELP",
    "Context",
    "Flags",
    "Overrides",
    "Plan",
    "ReproError",
    "Script",
    "Words",
    "basename",
    "check_rank",
    "compares",
    "count",
    "decimal",
    "dirname",
    "divide",
    "escapes",
    "fields",
    "host",
    "hydra_text",
    "integer",
    "lower",
    "matches",
    "natural",
    "node_log",
    "number",
    "one_of",
    "option",
    "parse_value",
    "port",
    "rank",
    "remainder",
    "required",
    "run_recipe",
    "split",
    "torchrun",
    "trim",
    "whole",
]

run_if_idle()
