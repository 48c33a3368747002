"""`repro verify TARGET [ARGS]`."""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from functools import partial
from pathlib import Path

from repro import messages
from repro.analysis.golden import Curve
from repro.analysis.golden_file import read_curve, write_curve
from repro.cli.parser import CANNOT_JUDGE, count
from repro.cli.run_options import (
    add_output_options,
    add_resume_args,
    add_rtol,
    add_run_options,
    caller_store,
    run_options_from,
    with_attached_resume_args,
)
from repro.cli.script_options import ScriptParser, setup_from, setup_from_text
from repro.cluster.leading import led
from repro.errors import ReproError
from repro.metrics.logs.formats import own_pattern
from repro.record.holds import holding
from repro.targets.target import target_of
from repro.trace.watchdog import with_watchdog
from repro.verify.forms import lines_of, verification_document
from repro.verify.golden import curve_to_save, for_a_golden, verify_against
from repro.verify.repeating import Verification, verify_repeat
from repro.verify.session import Needs, Resume, Session
from repro.verify.trials import Trial


def main(argv: list[str]) -> int:
    parser = ScriptParser("verify", traces=False)
    parser.add_format()
    add = parser.add_argument
    add("--steps", metavar="N", type=count, help="stop each run after N steps")
    source = parser.add_mutually_exclusive_group().add_argument
    source(
        "--pattern",
        metavar="REGEX",
        help="how to find a loss in a line: groups named step and loss, or one for the loss",
    )
    source("--tensorboard", action="store_true", help="read the event files, even if the log shows losses")
    golden = parser.add_mutually_exclusive_group().add_argument
    golden("--save", metavar="FILE", type=Path, help="keep the curve as a golden, if the two runs are identical")
    golden("--against", metavar="FILE", type=Path, help="run once, and compare with this golden")
    golden("--resume", action="store_true", help="kill a run after a checkpoint, resume it, and compare from there")
    golden("--versus", metavar="'TARGET ARGS'", help="compare with another launch that should train alike")
    add_resume_args(parser)
    add("--resume-at", metavar="STEP", type=count, help="resume from the first checkpoint at or after this step")
    add_rtol(parser)
    parser.add_resize()
    add_output_options(parser)
    add_run_options(parser, "full")
    parser.add_target("TARGET")
    options = parser.parse_args(with_attached_resume_args(argv))
    _require_fitting(parser, options)
    words = parser.target(options)
    work = partial(_verify, options, words, ["verify", *argv])
    # A protected run has a watchdog of its own.
    return with_watchdog(work) if options.in_place else work()


def _require_fitting(parser: ScriptParser, options: argparse.Namespace) -> None:
    if (options.resume_args is not None or options.resume_at) and not options.resume:
        parser.error("--resume-args and --resume-at are for --resume; add it")
    if options.rtol is not None and options.versus is None:
        parser.error("--rtol is for --versus; every other comparison is exact")
    if options.versus is not None and (options.pattern or options.tensorboard):
        parser.error("--versus compares gradients and reads no log; leave out --pattern and --tensorboard")
    if (options.resume or options.versus is not None) and options.probe in ("off", "light"):
        parser.error(f"--resume and --versus need more than --probe {options.probe}; leave it out")
    if options.versus is not None and not options.versus.strip():
        parser.error("--versus needs a target, in quotes with its arguments")


def _verification(options: argparse.Namespace, words: list[str], trial: Trial, golden: Curve | None) -> Verification:
    setup, run_options = led(setup_from(options, words), trial.run_options)
    target = target_of(setup)
    trial = replace(trial, run_options=run_options, steps=trial.steps or target.most_steps())
    if options.versus:
        from repro.verify.versus import DEFAULT_STEPS, verify_versus

        other = target_of(replace(setup_from_text(options, options.versus), stable=False))
        steps = trial.steps or DEFAULT_STEPS
        trial = replace(trial, steps=steps, is_judged_exactly=False).probing(detailed_steps=steps)
        return verify_versus(Session(target, trial, Needs(values=True)), other, steps, options.rtol)
    if options.resume:
        from repro.verify.resume import verify_resume

        resume = Resume(options.resume_args, options.resume_at)
        return verify_resume(Session(target, trial.probing(level="full"), Needs(resume)))
    if golden:
        return verify_against(Session(target, for_a_golden(trial, golden)), golden)
    return verify_repeat(Session(target, for_a_golden(trial) if options.save else trial))


def _verify(options: argparse.Namespace, words: list[str], command: list[str]) -> int:
    try:
        golden = options.against and read_curve(options.against)
        # Only a golden is replaced, and that is known before two runs are spent.
        if options.save and options.save.exists() and options.save.stat().st_size:
            read_curve(options.save)
        if options.pattern:
            own_pattern(options.pattern)
        with holding(caller_store()) as store:
            trial = Trial(
                run_options_from(options, command, "full"),
                store,
                steps=options.steps,
                in_place=options.in_place,
                output=options.output,
                pattern=options.pattern,
                tensorboard=options.tensorboard,
            )
            found = _verification(options, words, trial, golden)
            if options.save and found.verdict.agrees:
                write_curve(options.save, curve_to_save(found, trial))
    except (ReproError, OSError) as error:
        raise ReproError(str(error), CANNOT_JUDGE) from None
    if options.save:
        messages.note(f"repro: {'saved' if found.verdict.agrees else 'did not save'} {options.save}")
    is_json = options.format == "json"
    messages.say(json.dumps(verification_document(found), indent=2) if is_json else "\n".join(lines_of(found)))
    return found.verdict.status
