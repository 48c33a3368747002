"""`repro RECIPE`: make the plan, then print it or run it."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from repro import messages
from repro.cli.caller import caller_environ, current_folder
from repro.cli.printing import print_plan
from repro.errors import MissingSetting
from repro.recipes import Recipe, load_recipe
from repro.recipes.arguments import Arguments, split_arguments
from repro.recipes.kit.options import duration, one_of, options_of, parse_value
from repro.recipes.planning import make_plan


def run_recipe(name: str, argv: Sequence[str], entry_point: str | None = None, workdir: str = "") -> int:
    """`entry_point` is the shell script that was called, if any. A recipe file is found from `workdir`."""
    recipe, environ = load_recipe(name, current_folder() / workdir), caller_environ()
    arguments = split_arguments(argv, options_of(recipe.options), bool(entry_point), recipe.takes_arguments)
    if arguments.is_on("help"):
        messages.say(_usage(recipe, entry_point))
        return 0
    output_format = _output_format(arguments)
    grace, stall_timeout = (_seconds(arguments, option) for option in ("grace", "stall-timeout"))
    try:
        plan = make_plan(recipe, arguments, environ, current_folder(), entry_point, will_run=not output_format)
    except MissingSetting as error:
        # The original prints this on standard output, which a JSON or shell reader must not get.
        stream = sys.stdout if entry_point and output_format in (None, "text") else sys.stderr
        label = "\033[1m\033[31m[ERROR]\033[0m" if stream.isatty() else "[ERROR]"
        messages.write(stream, f"\n{label} {error}\n\n{_usage(recipe, entry_point)}\n")
        return error.status

    check = not output_format and not arguments.is_on("no-check")
    for warning in (*plan.warnings, *(() if check else plan.blockers)):
        messages.warn(warning)
    if output_format == "json":
        from repro.launch.configs.snapshot import with_configs

        plan = with_configs(plan, environ)
    if output_format:
        print_plan(plan, output_format, arguments.harness.get("shell"), environ)
        return 0
    from repro.record.store import Store
    from repro.run.executor import start_plan
    from repro.run.observer import RunOptions
    from repro.run.watchdog import with_watchdog

    store = Store(current_folder(), environ)
    run_options = RunOptions(
        grace,
        check,
        stall_timeout,
        arguments.is_on("deterministic"),
        store,
        [*["run"] * bool(recipe.takes_arguments), name, *argv],
    )
    return with_watchdog(lambda: start_plan(plan, environ, run_options)[0])


def _seconds(arguments: Arguments, option: str) -> float | None:
    text = arguments.harness.get(option)
    return None if text is None else parse_value(f"--{option}", text, duration)


def _output_format(arguments: Arguments) -> str | None:
    """None for a real run."""
    implied = "shell" if "shell" in arguments.harness else "text" if arguments.is_on("dry-run") else None
    text = arguments.harness.get("format", implied)
    return None if text is None else parse_value("--format", text, one_of("text", "json", "shell"))


def _usage(recipe: Recipe, entry_point: str | None) -> str:
    from repro.cli.usage import usage

    return usage(recipe, entry_point or f"repro {'run ' * bool(recipe.takes_arguments)}{recipe.name}")
