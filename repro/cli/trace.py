"""`repro trace TARGET [ARGS]`."""

from __future__ import annotations

from repro import messages
from repro.cli.printing import print_plan
from repro.cli.script_options import ScriptParser, setup_from
from repro.errors import ReproError
from repro.recipes import RECIPES
from repro.run.process.signals import raising_on_stop
from repro.targets.target import RecipeTarget, Target, target_of


def main(argv: list[str]) -> int:
    parser = ScriptParser("trace")
    parser.add_argument("--format", choices=["text", "json", "shell"], default="text")
    parser.add_target("TARGET")
    options = parser.parse_args(argv)
    setup = setup_from(options, parser.target(options))
    if setup.script in RECIPES and not (setup.cwd / setup.script).is_file():
        raise ReproError(f"{setup.script} is a recipe, which needs no trace; run `repro {setup.script} --dry-run`")
    target = target_of(setup)
    return print_trace(target.as_script() if isinstance(target, RecipeTarget) else target, options.format)


def print_trace(target: Target, output_format: str) -> int:
    """0 for a whole trace that found a launch."""
    with raising_on_stop():
        plan = target.plan()
    for warning in plan.warnings:
        messages.warn(warning)
    print_plan(plan, output_format, None, target.setup.environ)
    failure = plan.script and (plan.script.limit or plan.script.why_no_launch)
    if failure and output_format != "text":
        messages.error(f"{target.name}: {failure}")
    return 1 if failure else 0
