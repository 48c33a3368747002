"""From a recipe's command line to its Plan."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from repro.errors import ReproError
from repro.plan import Plan
from repro.recipes import Recipe
from repro.recipes.arguments import Arguments, read_options, split_arguments
from repro.recipes.common_options import NONE_GIVEN, CommonOptions
from repro.recipes.kit.context import Context
from repro.recipes.kit.options import options_of


def arguments_of(
    recipe: Recipe, argv: Sequence[str], given: CommonOptions = NONE_GIVEN, lenient: bool = False
) -> Arguments:
    return split_arguments(argv, options_of(recipe.options), lenient, recipe.takes_arguments, recipe.own_flags, given)


def make_plan(
    recipe: Recipe,
    arguments: Arguments,
    environ: Mapping[str, str],
    caller_dir: Path,
    entry_point: str | None = None,
    fixed_time: int | None = None,
    will_run: bool = False,
) -> Plan:
    options, config_env = read_options(recipe.options, arguments, environ, caller_dir)
    common = arguments.common
    asked = common.workdir
    workdir = caller_dir / os.path.expanduser(asked) if asked else _default_workdir(recipe, caller_dir, entry_point)
    if asked == "" or not workdir.is_dir():
        raise ReproError(f"--workdir {asked!r} is not a folder; name the trainer's checkout")
    context = Context(
        workdir=workdir.resolve(),
        environ=environ,
        smoke=common.smoke,
        device=common.device,
        trainer_args=arguments.trainer_args,
        config_env=config_env,
        env_overrides=common.env,
        caller_dir=caller_dir,
        bare_call=not (entry_point or asked or common.config or arguments.settings or arguments.trainer_args),
        fixed_time=fixed_time,
        guesses=not will_run,
    )
    plan: Plan = recipe.plan(options, context)
    return plan


def _default_workdir(recipe: Recipe, caller_dir: Path, entry_point: str | None) -> Path:
    """An entry point that was linked into a checkout, in the original's place, runs there from anywhere."""
    near_entry_point = Path(os.path.abspath(entry_point)).parents[:3] if entry_point else ()
    folders = (caller_dir, *near_entry_point)
    return next((folder for folder in folders if os.path.exists(folder / recipe.trainer)), caller_dir)
