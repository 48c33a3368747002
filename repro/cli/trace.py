"""`repro trace SCRIPT [ARGS]`."""

from __future__ import annotations

from repro import messages
from repro.cli.printing import print_plan
from repro.cli.script_options import ScriptParser, setup_from
from repro.errors import ReproError
from repro.recipes import RECIPES
from repro.run.signals import raising_on_stop
from repro.trace.setup import Setup
from repro.trace.tracer import trace


def main(argv: list[str]) -> int:
    parser = ScriptParser("trace")
    parser.add_argument("--format", choices=["text", "json", "shell"], default="text")
    parser.add_target("SCRIPT")
    options = parser.parse_args(argv)
    setup = setup_from(options, parser.target(options))
    if setup.script in RECIPES and not (setup.cwd / setup.script).is_file():
        raise ReproError(f"{setup.script} is a recipe, which needs no trace; run `repro {setup.script} --dry-run`")
    return print_trace(setup, options.format)


def print_trace(setup: Setup, output_format: str) -> int:
    """0 for a whole trace that found a launch."""
    with raising_on_stop():
        plan = trace(setup)
    for warning in plan.warnings:
        messages.warn(warning)
    print_plan(plan, output_format, None, setup.environ)
    failure = plan.script and (plan.script.limit or plan.script.why_no_launch)
    if failure and output_format != "text":
        messages.error(f"{setup.script}: {failure}")
    return 1 if failure else 0
