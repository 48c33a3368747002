"""The pglbox recipe, and the downloads that only it needs."""

from repro.api import Context, Plan
from repro.recipes.pglbox import data, recipe
from repro.recipes.pglbox.recipe import EXAMPLE, TRAINER, Options

__all__ = ["EXAMPLE", "TRAINER", "Options", "plan"]


def plan(options: Options, context: Context) -> Plan:
    if context.smoke or context.bare_call:
        from repro.recipes.smoke import pglbox as smoke

        if context.smoke:
            return smoke.plan(recipe.plan, options, context)
        if smoke.has_nothing_to_run(context):
            return smoke.demo(recipe.plan, options, context)
    real = recipe.plan(options, context)
    data.refuse_unsafe_paths(real)
    return real
