"""`repro diff A B`."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil

from repro import messages
from repro.cli.parser import CANNOT_JUDGE
from repro.cli.run_options import add_rtol, caller_store
from repro.cli.script_options import ScriptParser, setup_from_text
from repro.diff.plans import compare
from repro.errors import ReproError
from repro.messages import counted, printable
from repro.plan import Plan
from repro.plan.portable import portable
from repro.recipes import RECIPES
from repro.record.model import Run
from repro.record.store import Store
from repro.run.process.signals import raising_on_stop
from repro.targets.target import target_of

_MOST_CODE_LINES = 150


def main(argv: list[str]) -> int:
    parser = ScriptParser("diff")
    parser.add_format()
    add_rtol(parser)
    parser.add_argument(
        "a", metavar="A", help="a script, a command, a recipe, a saved plan or a run; in quotes, with its arguments"
    )
    parser.add_argument("b", metavar="B", help="the same. Arguments after `--` go to both")
    split = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_args(argv[:split])
    store = caller_store()
    sides = options.a, options.b
    if all(_is_run(store, side) or (not os.path.isfile(side) and store.has_run_named(side)) for side in sides):
        return _diff_runs(store.find(options.a), store.find(options.b), options.format, options.rtol)
    try:
        with raising_on_stop():
            plans = [_plan(side, argv[split + 1 :], options) for side in (options.a, options.b)]
    except ReproError as error:
        raise ReproError(str(error), CANNOT_JUDGE) from None
    # A golden has no workdir, and names the home folder by a placeholder.
    if not all(plan.workdir for plan in plans):
        plans = [portable(plan, {"<HOME>": os.path.expanduser("~")}) for plan in plans]
    if any(_is_run(store, side) for side in (options.a, options.b)):
        from repro.record.secret_digests import with_stored_variables

        plans = list(map(with_stored_variables, plans))
    differences = compare(*plans)
    if options.format == "json":
        messages.say(json.dumps({"differences": [difference._asdict() for difference in differences]}, indent=2))
    else:
        messages.say("\n".join(map(str, differences)) or "No difference.")
        if not differences:
            messages.note(_evidence(plans))
    return 1 if differences else 0


def _evidence(plans: list[Plan]) -> str:
    launches = [launch for plan in plans for launch in plan.launches]
    has_configs = all(launch.configs is not None for launch in launches)
    compared = "commands, variables and configs" if has_configs else "commands and variables, but not the configs"
    count = len(plans[0].launches)
    left_out = "Code, data and credentials are not part of a plan."
    return f"Compared: {compared}, of {counted(count, 'launch')}. {left_out}"


def _is_run(store: Store, side: str) -> bool:
    return side not in RECIPES and (
        store.knows(side) or bool(re.fullmatch(r"[0-9]{8}-[0-9a-f-]*", side)) or _is_a_name(store, side)
    )


def _is_a_name(store: Store, side: str) -> bool:
    """A file and a program come first."""
    first = side.partition(" ")[0]
    return not os.path.exists(first) and not shutil.which(first) and store.has_run_named(side)


def _diff_runs(a: Run, b: Run, output_format: str, rtol: float | None) -> int:
    from repro.analysis.judge import judge
    from repro.analysis.wording import document_of, message_of
    from repro.diff.code import code_changes
    from repro.diff.evidence import of_runs
    from repro.diff.runs import changes, listed_in_another_order
    from repro.report.module_table import module_lines
    from repro.report.speed import slowdown_of

    found, curves = changes(a.first, b.first), judge(a, b, rtol)
    evidence, code = of_runs(a.first, b.first), code_changes(a.first, b.first)
    has_parted = curves.difference is not None
    found += listed_in_another_order(a.first, b.first) if has_parted else ()
    slowdown = slowdown_of(a, b)
    if output_format == "json":
        parts = {"differences": [one._asdict() for one in found], "curves": document_of(curves), "speed": slowdown}
        messages.say(
            json.dumps({**parts, "evidence": evidence._asdict(), "code": code and code.as_document()}, indent=2)
        )
    else:
        verdict = "The runs were given the same." if has_parted else "No difference."
        if evidence.not_compared:
            verdict = "Could not judge: the parts that were compared agree."
        messages.say(
            "\n".join([*(map(str, found) if found else [verdict]), f"Losses: {printable(message_of(curves))}"])
        )
        if slowdown:
            messages.say(f"Speed: {slowdown}")
        for line in module_lines(curves):
            messages.say(printable(line))
        if code and any(change.kind in ("code", "config") for change in found):
            _print_code(list(code.lines()))
        messages.note("\n".join(evidence.lines()))
    if found or has_parted:
        return 1
    return CANNOT_JUDGE if evidence.not_compared else 0


def _print_code(lines: list[str]) -> None:
    if lines:
        messages.say("\n".join(["", *map(printable, (line.expandtabs(4) for line in lines[:_MOST_CODE_LINES]))]))
    if len(lines) > _MOST_CODE_LINES:
        messages.say(f"... and {len(lines) - _MOST_CODE_LINES} more lines, which `repro report` and --format json have")


def _plan(side: str, shared_args: list[str], options: argparse.Namespace) -> Plan:
    store = caller_store()
    if _is_run(store, side):
        plan = store.find(side).first.plan
    else:
        plan = target_of(setup_from_text(options, side, shared_args)).plan()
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
