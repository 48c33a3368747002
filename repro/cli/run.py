"""`repro run TARGET [ARGS]`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from repro import messages
from repro.cli.parser import count
from repro.cli.run_options import (
    add_output_options,
    add_resume_args,
    add_run_options,
    caller_store,
    labels_from,
    probe_of,
    run_options_from,
    with_attached_resume_args,
)
from repro.cli.script_options import ScriptParser, resize_from, setup_from
from repro.recipes import RECIPES
from repro.workflows.targets import Target, resized, target_of

if TYPE_CHECKING:
    from repro.run.observer import RunOptions


def main(argv: list[str]) -> int:
    parser = ScriptParser("run")
    parser.add_argument("--dry-run", action="store_true", help="print the plan, and run nothing")
    parser.add_argument("--format", choices=["text", "json", "shell"], help="how to print the plan; implies --dry-run")
    parser.add_argument("--steps", metavar="N", type=count, help="stop the trainer after N steps")
    parser.add_argument("--smoke", action="store_true", help="a protected run of a few steps, with a verdict")
    told = "start a launch again from its last checkpoint, after a stall or a killed worker"
    parser.add_argument("--max-restarts", metavar="N", type=_restarts, default=0, help=told)
    add_resume_args(parser)
    parser.add_resize()
    add_output_options(parser)
    add_run_options(parser)
    parser.add_target("TARGET")
    options = parser.parse_args(with_attached_resume_args(argv))
    words = parser.target(options)
    output_format = options.format or ("text" if options.dry_run else None)
    if options.output and not options.smoke:
        parser.error("--output is for --smoke; a real run writes where its trainer does")
    if options.resume_args is not None and not options.max_restarts:
        parser.error("--resume-args is for --max-restarts; add it")
    # Ours report a wrong --workdir or --env themselves.
    target = None if words[0] in RECIPES else target_of(setup_from(options, words))
    if target and options.smoke and not output_format:
        return _smoke(target, options, ["run", *argv])
    if output_format and resize_from(options):
        from repro.cli.trace import print_trace

        return print_trace(target or target_of(setup_from(options, words)), output_format)
    if not target or target.is_recipe:
        name, *args = [target.setup.script, *target.setup.args] if target else words
        from repro.cli.recipe import run_recipe

        shared = {"format": output_format, "workdir": options.workdir, "grace": options.grace}
        shared |= {
            "stall-timeout": options.stall_timeout,
            "no-check": options.no_check,
            "deterministic": options.deterministic,
            "smoke": options.smoke and not target,
            "in-place": options.in_place and bool(options.smoke or output_format),
        }
        own = [f"--{name}={value}" for name, value in shared.items() if value is not None and value is not False]
        own += (f"--env={assignment}" for assignment in options.env)
        probe = probe_of(options.probe)._replace(steps=options.steps)
        return run_recipe(name, [*own, *args], None, options.workdir or "", probe, partial(_for_a_recipe, options))
    if output_format:
        from repro.cli.trace import print_trace

        return print_trace(target, output_format)
    from repro.run.watchdog import with_watchdog

    run_options = run_options_from(options, ["run", *argv])
    if options.steps:
        from repro.workflows.step_limit import limited

        run_options = limited(run_options, options.steps, target.setup.environ)
    run_options = _with_restarts(options, run_options, target.setup.environ)
    return with_watchdog(lambda: target.run(run_options)[0], may_leave=True)


def _restarts(text: str) -> int:
    return 0 if text == "0" else count(text)


def _with_restarts(options: argparse.Namespace, run_options: RunOptions, environ: Mapping[str, str]) -> RunOptions:
    if not options.max_restarts:
        return run_options
    from repro.workflows.restarts import with_restarts

    return with_restarts(run_options, options.max_restarts, options.resume_args, environ)


def _for_a_recipe(options: argparse.Namespace, run_options: RunOptions, environ: Mapping[str, str]) -> RunOptions:
    """Those of our options that a recipe does not take itself."""
    details = {**run_options.details, **labels_from(options)}
    stops_on_nan = run_options.stops_on_nan or options.stop_on_nan
    run_options = resized(
        replace(run_options, details=details, stops_on_nan=stops_on_nan), resize_from(options), environ
    )
    return _with_restarts(options, run_options, environ)


def _smoke(target: Target, options: argparse.Namespace, command: list[str]) -> int:
    from repro.record.text_form import printable
    from repro.run.watchdog import with_watchdog
    from repro.workflows.short_run import DEFAULT_STEPS, smoke_test
    from repro.workflows.trials import Trial

    how = (options.steps or DEFAULT_STEPS, options.in_place, options.output)
    trial = Trial(run_options_from(options, command, "full"), caller_store(), *how)

    def work() -> int:
        status, lines = smoke_test(target, trial)
        messages.say("\n".join(map(printable, lines)))
        return status

    # A protected run has a watchdog of its own.
    return with_watchdog(work) if options.in_place else work()
