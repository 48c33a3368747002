"""`repro replay RUN`."""

from __future__ import annotations

import argparse
import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from repro import messages
from repro.analysis.judge import judge
from repro.analysis.wording import document_of, message_of
from repro.cli.caller import caller_environ
from repro.cli.parser import CANNOT_JUDGE, Parser
from repro.cli.run_options import RUN_HELP, add_output_options, add_run_options, caller_store, run_options_from
from repro.errors import ReproError
from repro.isolated.protected_run import run_protected
from repro.isolated.safe_launches import safe_launches
from repro.protection.guard import Guard
from repro.protection.levels import Scope
from repro.record.holds import holding
from repro.record.model import Record, Run
from repro.record.store import Store, new_id
from repro.record.streams import main_stream
from repro.replay.place import replay_of
from repro.replay.replaying import Replay, node_of
from repro.run.executor import start_plan
from repro.run.observer import LaunchObserver, RunOptions
from repro.run.stdio import output_to_stderr
from repro.trace.watchdog import with_watchdog


def main(argv: list[str]) -> int:
    parser = Parser("replay")
    parser.add_format()
    parser.add_argument("--strict", action="store_true", help="refuse where anything has drifted")
    parser.add_argument("--dry-run", action="store_true", help="only list the drift")
    parser.add_argument("--restore", action="store_true", help="run the code as it was, from the run's snapshot")
    told = "the folder that stands for the run's own; with --restore, only its data is used (default: this one)"
    parser.add_argument("--workdir", metavar="DIR", type=Path, help=told)
    add_output_options(parser)
    add_run_options(parser, "the recorded run's")
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    options = parser.parse_args(argv)
    if options.restore and options.in_place:
        parser.error("--restore runs in a temporary folder; to keep the output, use `repro restore RUN DIR`")
    command = ["replay", *argv]
    # A protected run has a watchdog of its own.
    return with_watchdog(lambda: _replay(options, command)) if options.in_place else _replay(options, command)


def _replay(options: argparse.Namespace, command: list[str]) -> int:
    store = caller_store()
    record = node_of(store.find(options.run), options.run)
    with (
        nullcontext(store) if options.dry_run else holding(store, [record.id.partition(":")[0]]) as held,
        replay_of(record, held, caller_environ(), options.workdir, options.restore) as replay,
    ):
        return _start(replay, record, held, options, command)


def _start(replay: Replay, record: Record, store: Store, options: argparse.Namespace, command: list[str]) -> int:
    is_json = options.format == "json"
    drift, evidence = replay.drift(store)
    report = {
        "drift": [change._asdict() for change in drift],
        "evidence": evidence._asdict(),
        "run": None,
        "curves": None,
    }
    verdict = "Could not judge the drift: the parts that were compared agree." if evidence.not_compared else "No drift."
    (messages.note if is_json else messages.say)(
        "\n".join([f"Drift since {record.id}:" if drift else verdict, *map(str, drift)])
    )
    messages.note("\n".join(evidence.lines()))
    is_refused = options.strict and (drift or evidence.not_compared)
    if options.dry_run or is_refused:
        if is_json:
            messages.say(json.dumps(report, indent=2))
        if is_refused:
            advice = "undo the drift, or leave the option out" if drift else "leave the option out"
            raise ReproError(f"not replayed, because of --strict; {advice}", 1 if drift else CANNOT_JUDGE)
        return 0 if drift or not evidence.not_compared else CANNOT_JUDGE

    run_options = run_options_from(options, command, record.probe.level if record.has("probe.json") else "light")
    is_deterministic = run_options.deterministic or bool(record.summary.get("deterministic"))
    run_options = replace(
        run_options,
        store=store,
        deterministic=is_deterministic,
        details={**run_options.details, "replay_of": record.id},
    )
    if record.probe.stopped and (stream := main_stream(record)):
        run_options = replace(run_options, probe=run_options.probe._replace(steps=stream.steps))
    with output_to_stderr(is_json):
        if options.in_place:
            status, again = _outcome(*start_plan(replay.plan(in_place=True), replay.environ, run_options))
        else:
            folder = (options.output or store.outputs()) / new_id()
            status, again = _protected(replay, record, folder, run_options)
    if not again:
        return status
    curves = judge(Run([record]), Run([again]))
    report |= {"run": again.id, "curves": document_of(curves)}  # type: ignore[dict-item]
    failed = f"The replay ended with status {status}. " if status else ""
    messages.say(
        json.dumps(report, indent=2) if is_json else f"{failed}Losses: {messages.printable(message_of(curves))}"
    )
    return status or int(curves.difference is not None)


def _protected(replay: Replay, record: Record, folder: Path, run_options: RunOptions) -> tuple[int, Record | None]:
    def work(guard: Guard, options: RunOptions) -> tuple[int, Record | None]:
        with safe_launches(guard, folder, inputs_before=record.summary["started"]) as adjust:
            return _outcome(*start_plan(replay.plan(in_place=False), guard.environ, replace(options, adjust=adjust)))

    messages.note(f"repro: writing to {folder}")
    return run_protected(work, run_options, Scope(folder, Path(replay.launches[0].cwd), replay.environ))


def _outcome(status: int, observer: LaunchObserver) -> tuple[int, Record | None]:
    folder = observer.recorder and observer.recorder.folder
    return status, Record(str(folder)) if folder else None
