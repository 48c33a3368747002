"""`repro replay RUN`."""

from __future__ import annotations

import argparse
import json
from contextlib import closing, nullcontext
from dataclasses import replace

from repro import messages
from repro.cli.caller import caller_environ
from repro.cli.parser import Parser
from repro.cli.run_options import RUN_HELP, add_output_options, add_run_options, caller_store, run_options_from
from repro.errors import ReproError
from repro.record.curves import compare_curves
from repro.record.extraction import points_of
from repro.record.metrics import first_steps, step_count
from repro.record.model import Record, Run
from repro.record.recorder import new_id
from repro.run.executor import start_plan
from repro.run.watchdog import with_watchdog
from repro.workflows.fresh_output import FreshOutput
from repro.workflows.replay import Replay, node_of
from repro.workflows.streams import output_to_stderr


def main(argv: list[str]) -> int:
    parser = Parser("replay")
    parser.add_format()
    parser.add_argument("--strict", action="store_true", help="refuse where anything has drifted")
    parser.add_argument("--dry-run", action="store_true", help="only list the drift")
    add_output_options(parser)
    add_run_options(parser)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    options = parser.parse_args(argv)
    return with_watchdog(lambda: _replay(options, ["replay", *argv]))


def _replay(options: argparse.Namespace, command: list[str]) -> int:
    store, is_json = caller_store(), options.format == "json"
    record = node_of(store.find(options.run), options.run)
    replay = Replay(record, caller_environ())
    drift = replay.drift(store)
    report = {"drift": [change._asdict() for change in drift], "run": None, "curves": None}
    (messages.note if is_json else messages.say)(
        "\n".join([f"Drift since {record.id}:" if drift else "No drift.", *map(str, drift)])
    )
    if options.dry_run or (drift and options.strict):
        if is_json:
            messages.say(json.dumps(report, indent=2))
        if drift and options.strict:
            raise ReproError("not replayed, because of --strict; undo the drift, or leave the option out")
        return 0

    fresh = None if options.in_place else FreshOutput((options.output or store.outputs()) / new_id(), replay.environ)
    if fresh:
        replay.require_known_output()
        messages.note(f"repro: writing to {fresh.folder}")
    run_options = run_options_from(options, command)
    is_deterministic = run_options.deterministic or bool(record.summary.get("deterministic"))
    run_options = replace(run_options, adjust=fresh, deterministic=is_deterministic, details={"replay_of": record.id})
    with output_to_stderr(is_json), closing(fresh) if fresh else nullcontext():
        status, observer = start_plan(replay.plan(fresh), replay.environ, run_options)
    if observer.recorder and observer.recorder.folder:
        before, now = points_of(Run([record])), points_of(Run([Record(str(observer.recorder.folder))]))
        # A run that was stopped is compared as far as it went.
        curves = compare_curves(
            before, now if record.summary["status"] == "succeeded" else first_steps(now, step_count(before))
        )
        report |= {"run": observer.recorder.id, "curves": curves._asdict()}  # type: ignore[dict-item]
        failed = f"The replay ended with status {status}. " if status else ""
        messages.say(json.dumps(report, indent=2) if is_json else f"{failed}Losses: {curves.message}")
    return status
