"""`repro run TARGET [ARGS]`."""

from __future__ import annotations

from repro.cli.recipe import run_recipe
from repro.cli.script_options import ScriptParser, seconds, setup_from
from repro.cli.trace import print_trace
from repro.recipes import RECIPES
from repro.run.script import run_script


def main(argv: list[str]) -> int:
    parser = ScriptParser("run")
    parser.add_argument("--dry-run", action="store_true", help="print the plan, and run nothing")
    parser.add_argument("--format", choices=["text", "json", "shell"], help="how to print the plan; implies --dry-run")
    parser.add_argument("--grace", metavar="SECONDS", type=seconds, help="time to stop after a signal (default: 20)")
    parser.add_argument("--no-check", action="store_true", help="launch even if the quick checks find an error")
    parser.add_target("TARGET")
    options = parser.parse_args(argv)
    target, *args = parser.target(options)
    output_format = options.format or ("text" if options.dry_run else None)
    if target in RECIPES:
        grace = None if options.grace is None else round(options.grace)
        shared = {
            "format": output_format,
            "workdir": options.workdir,
            "grace": grace,
            "no-check": options.no_check or None,
        }
        own = [f"--{name}={value}" for name, value in shared.items() if value is not None]
        return run_recipe(target, [*own, *(f"--env={assignment}" for assignment in options.env), *args])
    setup = setup_from(options, [target, *args])
    if output_format:
        return print_trace(setup, output_format)
    return run_script(target, args, setup.cwd, setup.environ, setup.launchers, options.grace, not options.no_check)
