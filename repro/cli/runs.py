"""`repro runs`."""

from __future__ import annotations

import argparse
import gc
import json
import sys
import time
from collections.abc import Mapping
from typing import Any

from repro import messages
from repro.cli.parser import Parser, age, count
from repro.cli.run_options import caller_store, current_listing
from repro.errors import ReproError
from repro.messages import counted, printable
from repro.metrics.rows import Row, is_higher_better, ranked, rows_of
from repro.record.model import STATUSES

_SHOWN, _MOST_WARNINGS = 30, 10


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    # The collector would walk all the records again and again as they are read.
    gc.disable()
    runs, unreadable = current_listing()
    summaries = {run: run.summary for run in reversed(runs)}
    earliest = time.time() - options.since if options.since is not None else 0
    found = [
        row for run, one in summaries.items() for row in rows_of(run, one) if _fits(row.summary, options, earliest)
    ]
    if options.sort:
        is_higher = options.best == "highest" if options.best else is_higher_better(options.sort)
        highest_first = bool(is_higher) != options.reverse
        found = ranked(found, options.sort, highest_first)
        if is_higher is None:
            raise ReproError(f"it is not known which {options.sort} is better; add --best highest or --best lowest", 2)
    elif options.reverse:
        found.reverse()
    for problem in list(unreadable.values())[:_MOST_WARNINGS]:
        messages.warn(printable(problem))
    if len(unreadable) > _MOST_WARNINGS:
        messages.warn(f"{len(unreadable) - _MOST_WARNINGS} more records do not open; --format json names them")
    limit = None if options.all else options.limit or (_SHOWN if options.format == "text" else None)
    if options.format == "json":
        problems = [{"id": name, "reason": reason} for name, reason in unreadable.items()]
        shown = [summaries[run] for run in dict.fromkeys(row.run for row in found)][:limit]
        messages.say(json.dumps({"runs": shown, "unreadable": problems}, check_circular=False))
    else:
        _print_table(found[:limit], options, bool(runs))
        if more := len(found) - len(found[:limit]):
            hidden = counted(more, "more run" if options.sort else "older run")
            messages.note(f"{hidden} not shown; --all shows every run")
        if options.sort and found:
            first = "highest" if highest_first else "lowest"
            messages.note(f"By the last {options.sort}, the {first} first; --reverse gives the other order.")
    return 0


def _parser() -> Parser:
    parser = Parser("runs")
    add = parser.add_argument
    add("--format", choices=["text", "json", "csv"], default="text")
    add("--sort", metavar="METRIC", help="the best first, by this metric's last value")
    add(
        "--best",
        choices=["highest", "lowest"],
        help="which value of that metric is the best, where its name does not tell",
    )
    add("--reverse", action="store_true", help="the other way round")
    add("--metric", metavar="METRIC", action="append", default=[], help="show this one too; may be repeated")
    add("--tag", metavar="TAG", action="append", default=[], help="only runs with this tag; may be repeated")
    add("--name", metavar="TEXT", default="", help="only those with this in their name")
    add("--status", choices=STATUSES, action="append", help="only those with this status; may be repeated")
    add("--target", metavar="TEXT", default="", help="only those whose recipe or script has this in its name")
    add("--host", metavar="TEXT", default="", help="only those on such a host")
    add("--since", metavar="AGE", type=age, help="only those started within 12h or 30d, say")
    add("--limit", metavar="N", type=count, help=f"only the first N (default: {_SHOWN} as text, else all)")
    add("--all", action="store_true", help="no limit")
    return parser


def _fits(one: Mapping[str, Any], options: argparse.Namespace, earliest: float) -> bool:
    return bool(
        options.target in one["target"]
        and one["started"] >= earliest
        and options.name in (one["name"] or "")
        and (not options.tag or all(tag in (one["tags"] or ()) for tag in options.tag))
        and (not options.status or one["status"] in options.status)
        and (not options.host or any(options.host in node["host"] for node in one["nodes"]))
    )


def _print_table(rows: list[Row], options: argparse.Namespace, has_runs: bool) -> None:
    from repro.report import table

    metrics = [*filter(None, [options.sort]), *options.metric]
    if options.format == "csv":
        messages.write(sys.stdout, table.as_csv(rows, metrics))
    else:
        messages.say(table.as_text(rows, metrics) if rows else f"No {'such ' * has_runs}run in {caller_store().runs}.")
        if left_out := table.left_out_of_the_text(rows, metrics):
            messages.note(f"Not shown: {left_out}; --format csv has them all.")
    for row in [row for row in rows if row.run.first.summary.get("metrics_left_out")][:_MOST_WARNINGS]:
        messages.warn(f"of {row.summary['id']}, a limit has left out {row.run.first.summary['metrics_left_out']}")
