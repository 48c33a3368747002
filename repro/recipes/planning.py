"""From a recipe's command line to its Plan."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from repro.devices.kinds import KINDS
from repro.errors import ReproError
from repro.plan import Plan
from repro.recipes import Recipe
from repro.recipes.arguments import Arguments, read_options
from repro.recipes.kit.context import Context
from repro.recipes.kit.options import one_of, parse_value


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
    asked = arguments.harness.get("workdir")
    workdir = caller_dir / os.path.expanduser(asked) if asked else _default_workdir(recipe, caller_dir, entry_point)
    if asked == "" or not workdir.is_dir():
        raise ReproError(f"--workdir {asked!r} is not a folder; name the trainer's checkout")
    context = Context(
        workdir=workdir.resolve(),
        environ=environ,
        smoke=arguments.is_on("smoke"),
        device=parse_value("--device", arguments.harness.get("device", "auto"), one_of("auto", *KINDS)),
        trainer_args=arguments.trainer_args,
        config_env=config_env,
        env_overrides=arguments.env_overrides,
        caller_dir=caller_dir,
        bare_call=not (entry_point or asked or arguments.settings or arguments.trainer_args),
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
