"""`repro diff A B`."""

from __future__ import annotations

import argparse
import json
import os

from repro import messages
from repro.cli.script_options import CANNOT_JUDGE, ScriptParser, setup_from_text
from repro.errors import ReproError
from repro.plan import Plan
from repro.plan.compare import compare
from repro.plan.portable import portable
from repro.run.signals import raising_on_stop
from repro.workflows.targets import plan_of


def main(argv: list[str]) -> int:
    parser = ScriptParser("diff")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    parser.add_argument("a", metavar="A", help="a script, a recipe or a saved plan; in quotes, with its arguments")
    parser.add_argument("b", metavar="B", help="the same. Arguments after `--` go to both")
    split = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_args(argv[:split])
    try:
        with raising_on_stop():
            plans = [_plan(side, argv[split + 1 :], options) for side in (options.a, options.b)]
    except ReproError as error:
        raise ReproError(str(error), CANNOT_JUDGE) from None
    # A golden has no workdir, and names the home folder by a placeholder.
    if not all(plan.workdir for plan in plans):
        plans = [portable(plan, {"<HOME>": os.path.expanduser("~")}) for plan in plans]
    differences = compare(*plans)
    if options.format == "json":
        messages.say(json.dumps({"differences": [difference._asdict() for difference in differences]}, indent=2))
    else:
        messages.say("\n".join(map(str, differences)) or "No difference.")
    return 1 if differences else 0


def _plan(side: str, shared_args: list[str], options: argparse.Namespace) -> Plan:
    plan = plan_of(setup_from_text(options, side, shared_args))
    if plan.script and plan.script.limit:
        raise ReproError(f"{plan.target} cannot be compared: {plan.script.limit}")
    if not plan.launches:
        raise ReproError(f"{plan.target} launches nothing" + (f": {plan.script.why_no_launch}" if plan.script else ""))
    for warning in (
        *plan.warnings,
        *(f"{plan.target}: {note}" for note in (plan.script.inexact if plan.script else ())),
    ):
        messages.warn(warning)
    return plan
