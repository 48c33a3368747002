"""`repro RECIPE`: make the plan, then print it or run it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from repro import messages
from repro.cli.arguments import Arguments, read_options, split_arguments
from repro.cli.caller import caller_environ, caller_shell
from repro.devices.kinds import KINDS
from repro.errors import MissingSetting, ReproError
from repro.plan import Plan
from repro.recipes import Recipe, load_recipe
from repro.recipes.kit.context import Context
from repro.recipes.kit.options import integer, one_of, options_of, parse_value


def run_recipe(name: str, argv: Sequence[str], entry_point: str | None = None) -> int:
    """`entry_point` is the shell script that was called, if any."""
    recipe, environ = load_recipe(name), caller_environ()
    arguments = split_arguments(argv, options_of(recipe.options), lenient=bool(entry_point))
    if arguments.is_on("help"):
        messages.say(_usage(recipe, entry_point))
        return 0
    output_format = _output_format(arguments)
    grace = arguments.harness.get("grace")
    seconds = None if grace is None else parse_value("--grace", grace, integer(0))
    try:
        plan = make_plan(recipe, arguments, environ, entry_point)
    except MissingSetting as error:
        # The original prints this on standard output, which a JSON or shell reader must not get.
        stream = sys.stdout if entry_point and output_format in (None, "text") else sys.stderr
        label = "\033[1m\033[31m[ERROR]\033[0m" if stream.isatty() else "[ERROR]"
        messages.write(stream, f"\n{label} {error}\n\n{_usage(recipe, entry_point)}\n")
        return error.status

    check = not output_format and not arguments.is_on("no-check")
    for warning in (*plan.warnings, *(() if check else plan.blockers)):
        messages.warn(warning)
    if output_format:
        messages.say(_render(plan, output_format, arguments.harness.get("shell"), environ))
        return 0
    from repro.run.executor import execute

    return execute(plan, environ, seconds, check)


def make_plan(recipe: Recipe, arguments: Arguments, environ: Mapping[str, str], entry_point: str | None = None) -> Plan:
    try:
        caller_dir = Path.cwd()
    except FileNotFoundError:
        raise ReproError("the current directory no longer exists; change to another") from None
    options, config_env = read_options(recipe.options, arguments, environ)
    workdir = arguments.harness.get("workdir")
    if workdir is not None and not os.path.isdir(workdir := os.path.expanduser(workdir)):
        raise ReproError(f"--workdir {workdir!r} is not a folder; name the trainer's checkout")
    context = Context(
        workdir=Path(workdir).resolve() if workdir else _default_workdir(recipe, caller_dir, entry_point),
        environ=environ,
        smoke=arguments.is_on("smoke"),
        device=parse_value("--device", arguments.harness.get("device", "auto"), one_of("auto", *KINDS)),
        trainer_args=arguments.trainer_args,
        config_env=config_env,
        env_overrides=arguments.env_overrides,
        caller_dir=caller_dir,
        bare_call=not (entry_point or workdir or arguments.settings or arguments.trainer_args),
    )
    plan: Plan = recipe.plan(options, context)
    return plan


def _default_workdir(recipe: Recipe, caller_dir: Path, entry_point: str | None) -> Path:
    """An entry point that was linked into a checkout, in the original's place, runs there from anywhere."""
    near_entry_point = Path(os.path.abspath(entry_point)).parents[:3] if entry_point else ()
    return next(
        (folder for folder in (caller_dir, *near_entry_point) if os.path.exists(folder / recipe.trainer)), caller_dir
    )


def _output_format(arguments: Arguments) -> str | None:
    """None for a real run."""
    implied = "shell" if "shell" in arguments.harness else "text" if arguments.is_on("dry-run") else None
    text = arguments.harness.get("format", implied)
    return None if text is None else parse_value("--format", text, one_of("text", "json", "shell"))


def _render(plan: Plan, output_format: str, shell: str | None, environ: Mapping[str, str]) -> str:
    if output_format == "json":
        from repro.plan.json_form import render_json

        return render_json(plan, environ)
    if output_format == "shell":
        from repro.plan.shell_form import omissions, render_shell

        for omission in omissions(plan):
            messages.warn(omission)
        return render_shell(plan, os.path.basename(shell or caller_shell(environ)).lower())
    from repro.plan.text_form import render_text

    return render_text(plan)


def _usage(recipe: Recipe, entry_point: str | None) -> str:
    from repro.cli.usage import usage

    return usage(recipe, entry_point or f"repro {recipe.name}")
