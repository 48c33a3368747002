"""`repro run TARGET [ARGS]`."""

from __future__ import annotations

from repro.cli.run_options import add_run_options, run_options_from
from repro.cli.script_options import ScriptParser, setup_from
from repro.recipes import RECIPES
from repro.workflows.targets import target_of


def main(argv: list[str]) -> int:
    parser = ScriptParser("run")
    parser.add_argument("--dry-run", action="store_true", help="print the plan, and run nothing")
    parser.add_argument("--format", choices=["text", "json", "shell"], help="how to print the plan; implies --dry-run")
    add_run_options(parser)
    parser.add_target("TARGET")
    options = parser.parse_args(argv)
    words = parser.target(options)
    output_format = options.format or ("text" if options.dry_run else None)
    # Ours report a wrong --workdir or --env themselves.
    target = None if words[0] in RECIPES else target_of(setup_from(options, words))
    if not target or target.is_recipe:
        name, *args = [target.setup.script, *target.setup.args] if target else words
        from repro.cli.recipe import run_recipe

        shared = {"format": output_format, "workdir": options.workdir, "grace": options.grace}
        shared |= {
            "stall-timeout": options.stall_timeout,
            "no-check": options.no_check,
            "deterministic": options.deterministic,
        }
        own = [f"--{name}={value}" for name, value in shared.items() if value is not None and value is not False]
        return run_recipe(
            name, [*own, *(f"--env={assignment}" for assignment in options.env), *args], None, options.workdir or ""
        )
    if output_format:
        from repro.cli.trace import print_trace

        return print_trace(target, output_format)
    from repro.run.watchdog import with_watchdog

    run_options = run_options_from(options, ["run", *argv])
    return with_watchdog(lambda: target.run(run_options)[0])
