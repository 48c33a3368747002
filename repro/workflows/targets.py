"""A Plan from any target: a recipe's name, a saved plan or a bash script."""

from __future__ import annotations

from repro.errors import ReproError
from repro.plan import Plan
from repro.plan.json_form import load_plan
from repro.recipes import RECIPES, is_recipe, load_recipe
from repro.recipes.arguments import split_arguments
from repro.recipes.kit.options import options_of
from repro.recipes.planning import make_plan
from repro.trace.session import STABLE_TIME
from repro.trace.setup import Setup
from repro.trace.tracer import trace


def is_script(setup: Setup) -> bool:
    return (
        not is_recipe(setup.script)
        and not setup.script.lower().endswith(".json")
        and (setup.cwd / setup.script).exists()
    )


def plan_of(setup: Setup, will_run: bool = False) -> Plan:
    """`setup.script` is the target."""
    if is_recipe(setup.script):
        recipe = load_recipe(setup.script, setup.cwd)
        arguments = split_arguments(setup.args, options_of(recipe.options), False, recipe.takes_arguments)
        fixed_time = STABLE_TIME if setup.stable else None
        return make_plan(recipe, arguments, setup.environ, setup.cwd, fixed_time=fixed_time, will_run=will_run)
    if setup.script.lower().endswith(".json"):
        return load_plan(setup.cwd / setup.script)
    if not (setup.cwd / setup.script).exists():
        raise ReproError(f"{setup.script} is neither a file nor a recipe ({', '.join(RECIPES)})")
    return trace(setup)
