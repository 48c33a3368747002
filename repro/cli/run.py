"""`repro run TARGET [ARGS]`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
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
from repro.plan.environment import env_override
from repro.recipes import RECIPES
from repro.targets.target import SMOKE_STEPS, RecipeTarget, Target, target_of

if TYPE_CHECKING:
    from repro.recipes.common_options import CommonOptions
    from repro.run.observer import RunOptions


def main(argv: list[str]) -> int:
    parser = ScriptParser("run")
    parser.add_argument("--dry-run", action="store_true", help="print the plan, and run nothing")
    parser.add_argument("--format", choices=["text", "json", "shell"], help="how to print the plan; implies --dry-run")
    parser.add_argument("--steps", metavar="N", type=count, help="stop the trainer after N steps")
    parser.add_argument("--smoke", action="store_true", help="a protected run of a few steps, with a verdict")
    parser.add_argument("--strict", action="store_true", help="with --smoke, fail on a warning about the training too")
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
    if options.strict and not options.smoke:
        parser.error("--strict is for --smoke; a real run's status is its trainer's")
    if options.resume_args is not None and not options.max_restarts:
        parser.error("--resume-args is for --max-restarts; add it")
    # Ours report a wrong --workdir themselves.
    if words[0] in RECIPES:
        return _recipe(words[0], words[1:], options, ["run", *argv])
    target = target_of(setup_from(options, words))
    if isinstance(target, RecipeTarget):
        return _recipe(target.setup.script, target.setup.args, options, ["run", *argv], target)
    if options.smoke and not output_format:
        return _smoke(target, options, run_options_from(options, ["run", *argv], "full"), options.in_place)
    if output_format:
        from repro.cli.trace import print_trace

        return print_trace(target, output_format)
    from repro.trace.watchdog import with_watchdog

    run_options = run_options_from(options, ["run", *argv])
    if options.steps:
        from repro.run.step_limit import limited

        run_options = limited(run_options, options.steps, target.setup.environ)
    if options.max_restarts:
        from repro.run.restart.restarts import with_restarts

        run_options = with_restarts(run_options, options.max_restarts, options.resume_args, target.setup.environ)
    return with_watchdog(lambda: target.run(run_options)[0], may_leave=True)


def _restarts(text: str) -> int:
    return 0 if text == "0" else count(text)


def _recipe(
    name: str, args: Sequence[str], options: argparse.Namespace, command: list[str], file: RecipeTarget | None = None
) -> int:
    from repro.cli.recipe import RunExtras, run_recipe
    from repro.recipes.common_options import CommonOptions

    given = CommonOptions(
        dry_run=options.dry_run,
        format=options.format,
        smoke=options.smoke,
        in_place=options.in_place,
        workdir=options.workdir,
        env=tuple(map(env_override, options.env)),
        grace=options.grace,
        stall_timeout=options.stall_timeout,
        stop_on_nan=options.stop_on_nan,
        max_restarts=options.max_restarts,
        deterministic=options.deterministic,
        no_check=options.no_check,
    )
    resize, labels = resize_from(options), labels_from(options)
    extras = RunExtras(
        command=command,
        probe=probe_of(options.probe)._replace(steps=options.steps),
        resize=resize,
        labels=labels,
        resume_args=options.resume_args,
        needs_own_run=bool(options.probe or options.steps or resize or labels),
        smoke=partial(_smoke_of_a_recipe, file, options, command) if file else None,
    )
    return run_recipe(name, args, given=given, extras=extras)


def _smoke_of_a_recipe(
    target: RecipeTarget, options: argparse.Namespace, command: list[str], common: CommonOptions
) -> int:
    """`common` holds the options from both sides of the recipe's name."""
    run_options = replace(
        run_options_from(options, command, "full"),
        grace=common.grace,
        check=not common.no_check,
        stall_timeout=common.stall_timeout,
        deterministic=common.deterministic,
        stops_on_nan=common.stop_on_nan,
    )
    return _smoke(RecipeTarget(target.setup, smoke=True), options, run_options, common.in_place)


def _smoke(target: Target, options: argparse.Namespace, run_options: RunOptions, in_place: bool) -> int:
    from repro.messages import printable
    from repro.trace.watchdog import with_watchdog
    from repro.verify.smoke import smoke_test
    from repro.verify.trials import Trial

    trial = Trial(run_options, caller_store(), options.steps or SMOKE_STEPS, in_place, options.output)

    def work() -> int:
        status, lines = smoke_test(target, trial, options.strict)
        messages.say("\n".join(map(printable, lines)))
        return status

    # A protected run has a watchdog of its own.
    return with_watchdog(work) if in_place else work()
