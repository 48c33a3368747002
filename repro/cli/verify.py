"""`repro verify TARGET [ARGS]`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from repro import messages
from repro.analysis.curves import Curve, read_curve, write_curve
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
from repro.errors import ReproError
from repro.messages import printable
from repro.record.holds import holding
from repro.report.module_table import module_lines
from repro.targets.target import target_of
from repro.trace.watchdog import with_watchdog
from repro.verify.repeating import Verification, verify
from repro.verify.trials import Trial

_STATUSES = {"identical": 0, "close": 0, "differs": 1, "nan": 1}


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
    target = target_of(setup_from(options, words))
    trial = replace(trial, steps=trial.steps or target.most_steps())
    if options.versus:
        from repro.verify.versus import verify_versus

        other = target_of(replace(setup_from_text(options, options.versus), stable=False))
        return verify_versus(target, other, trial, options.rtol)
    if options.resume:
        from repro.verify.resume import verify_resume

        return verify_resume(target, trial, options.resume_args, options.resume_at)
    return verify(target, trial, golden)


def _verify(options: argparse.Namespace, words: list[str], command: list[str]) -> int:
    how = (options.steps, options.in_place, options.output, options.pattern, options.tensorboard, bool(options.save))
    try:
        golden = options.against and read_curve(options.against)
        # Only a golden is replaced, and that is known before two runs are spent.
        if options.save and options.save.exists() and options.save.stat().st_size:
            read_curve(options.save)
        with holding(caller_store()) as store:
            trial = Trial(run_options_from(options, command, "full"), store, *how)
            found = _verification(options, words, trial, golden)
    except (ReproError, OSError) as error:
        raise ReproError(str(error), CANNOT_JUDGE) from None
    comparison = found.comparison
    if options.save and comparison.agrees:
        write_curve(options.save, found.curve)
    if options.save:
        messages.note(f"repro: {'saved' if comparison.agrees else 'did not save'} {options.save}")
    lines = list(map(printable, _lines(found)))
    if options.format == "json":
        more = {name: getattr(found, name) for name in ("cause", "causes", "runs", "protection", "resume")}
        messages.say(json.dumps({**comparison._asdict(), **more, "lines": lines}, indent=2))
    else:
        messages.say("\n".join(lines))
    return _STATUSES.get(comparison.verdict, CANNOT_JUDGE)


def _lines(found: Verification) -> Iterator[str]:
    yield found.comparison.message
    yield from module_lines(found.comparison)
    yield from (f"{'cause' if found.cause else 'note'}: {cause}" for cause in found.causes)
    if found.resume and found.resume["with"]:
        step = f"after step {found.resume['step']}, " if found.resume["step"] else ""
        yield f"resumed: {step}with {found.resume['with']}"
    yield f"runs: {' '.join(found.runs)}"
