"""`repro verify TARGET [ARGS]`."""

from __future__ import annotations

import argparse
import json
from functools import partial
from pathlib import Path

from repro import messages
from repro.cli.parser import CANNOT_JUDGE, count
from repro.cli.run_options import add_output_options, add_run_options, caller_store, run_options_from
from repro.cli.script_options import ScriptParser, setup_from
from repro.errors import ReproError
from repro.record.curves import read_curve, write_curve
from repro.record.text_form import printable
from repro.run.watchdog import with_watchdog
from repro.workflows.targets import target_of
from repro.workflows.trials import Trial
from repro.workflows.verify import verify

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
    add_output_options(parser)
    add_run_options(parser, "full")
    parser.add_target("TARGET")
    options = parser.parse_args(argv)
    words = parser.target(options)
    work = partial(_verify, options, words, ["verify", *argv])
    # A protected run has a watchdog of its own.
    return with_watchdog(work) if options.in_place else work()


def _verify(options: argparse.Namespace, words: list[str], command: list[str]) -> int:
    how = (options.steps, options.in_place, options.output, options.pattern, options.tensorboard, bool(options.save))
    try:
        golden = options.against and read_curve(options.against)
        # Only a golden is replaced, and that is known before two runs are spent.
        if options.save and options.save.exists() and options.save.stat().st_size:
            read_curve(options.save)
        found = verify(
            target_of(setup_from(options, words)),
            Trial(run_options_from(options, command, "full"), caller_store(), *how),
            golden,
        )
    except (ReproError, OSError) as error:
        raise ReproError(str(error), CANNOT_JUDGE) from None
    comparison = found.comparison
    if options.save and comparison.agrees:
        write_curve(options.save, found.curve)
    if options.save:
        messages.note(f"repro: {'saved' if comparison.agrees else 'did not save'} {options.save}")
    if options.format == "json":
        messages.say(
            json.dumps(
                {
                    **comparison._asdict(),
                    "cause": found.cause,
                    "causes": found.causes,
                    "runs": found.runs,
                    "protection": found.protection,
                },
                indent=2,
            )
        )
    else:
        causes = [f"{'cause' if found.cause else 'note'}: {cause}" for cause in found.causes]
        messages.say("\n".join(map(printable, [comparison.message, *causes, f"runs: {' '.join(found.runs)}"])))
    return _STATUSES.get(comparison.verdict, CANNOT_JUDGE)
