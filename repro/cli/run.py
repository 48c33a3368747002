"""`repro run TARGET [ARGS]`."""

from __future__ import annotations

from repro.cli.run_options import add_run_options, run_options_from
from repro.cli.script_options import ScriptParser, setup_from
from repro.recipes import is_recipe


def main(argv: list[str]) -> int:
    parser = ScriptParser("run")
    parser.add_argument("--dry-run", action="store_true", help="print the plan, and run nothing")
    parser.add_argument("--format", choices=["text", "json", "shell"], help="how to print the plan; implies --dry-run")
    add_run_options(parser)
    parser.add_target("TARGET")
    options = parser.parse_args(argv)
    target, *args = parser.target(options)
    output_format = options.format or ("text" if options.dry_run else None)
    if is_recipe(target):
        from repro.cli.recipe import run_recipe

        shared = {"format": output_format, "workdir": options.workdir, "grace": options.grace}
        shared |= {
            "stall-timeout": options.stall_timeout,
            "no-check": options.no_check,
            "deterministic": options.deterministic,
        }
        own = [f"--{name}={value}" for name, value in shared.items() if value is not None and value is not False]
        return run_recipe(
            target, [*own, *(f"--env={assignment}" for assignment in options.env), *args], None, options.workdir or ""
        )
    setup = setup_from(options, [target, *args])
    if output_format:
        from repro.cli.trace import print_trace

        return print_trace(setup, output_format)
    from repro.run.script import start_script
    from repro.run.watchdog import with_watchdog

    run_options = run_options_from(options, ["run", *argv])
    return with_watchdog(lambda: start_script(target, args, setup.cwd, setup.environ, setup.launchers, run_options)[0])
