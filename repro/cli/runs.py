"""`repro runs`."""

from __future__ import annotations

import gc
import json
import time

from repro import messages
from repro.cli.parser import Parser, age, count
from repro.cli.run_options import caller_store, current_listing
from repro.record.model import STATUSES
from repro.record.text_form import printable, table

_SHOWN, _MOST_WARNINGS = 30, 10


def main(argv: list[str]) -> int:
    parser = Parser("runs")
    parser.add_format()
    add = parser.add_argument
    add("--status", choices=STATUSES, action="append", help="only runs with this status; may be repeated")
    add("--target", metavar="TEXT", default="", help="only those whose recipe or script has this in its name")
    add("--host", metavar="TEXT", default="", help="only those on such a host")
    add("--since", metavar="AGE", type=age, help="only those started within 12h or 30d, say")
    add("--limit", metavar="N", type=count, help=f"only the newest N (default: {_SHOWN} as text, all as JSON)")
    add("--all", action="store_true", help="no limit")
    options, store = parser.parse_args(argv), caller_store()
    # The collector would walk all the records again and again as they are read.
    gc.disable()
    runs, unreadable = current_listing()
    earliest = time.time() - options.since if options.since is not None else 0
    found = [
        one
        for one in (run.summary for run in reversed(runs))
        if options.target in one["target"]
        and one["started"] >= earliest
        and (not options.status or one["status"] in options.status)
        and (not options.host or any(options.host in node["host"] for node in one["nodes"]))
    ]
    shown = found[: None if options.all else options.limit or (_SHOWN if options.format == "text" else None)]
    for problem in list(unreadable.values())[:_MOST_WARNINGS]:
        messages.warn(printable(problem))
    if len(unreadable) > _MOST_WARNINGS:
        messages.warn(f"{len(unreadable) - _MOST_WARNINGS} more records do not open; --format json names them")
    if options.format == "json":
        problems = [{"id": name, "reason": reason} for name, reason in unreadable.items()]
        messages.say(json.dumps({"runs": shown, "unreadable": problems}, check_circular=False))
    else:
        messages.say(table(shown) if shown else f"No {'such ' * bool(runs)}run in {store.runs}.")
        if len(shown) < len(found):
            messages.note(f"{len(found) - len(shown)} older run(s) are not shown; --all shows them")
    return 0
