"""`repro prune`."""

from __future__ import annotations

import shutil
import time

from repro import messages
from repro.cli.parser import Parser, age
from repro.cli.run_options import current_listing
from repro.record.model import UNFINISHED


def main(argv: list[str]) -> int:
    parser = Parser("prune")
    parser.add_argument("--older-than", metavar="AGE", type=age, help="delete the runs that started over 30d ago, say")
    parser.add_argument("--keep", metavar="N", type=int, help="keep the newest N, whatever their age")
    parser.add_argument("--dry-run", action="store_true", help="only name them")
    options = parser.parse_args(argv)
    if (options.keep or 0) < 0:
        parser.error("--keep must be 0 or more")
    if options.older_than is None and options.keep is None:
        parser.error("say which runs, with --older-than AGE or --keep N")
    latest, status = time.time() - (options.older_than or 0), 0
    for run in current_listing().runs[: -(options.keep or 0) or None]:
        if run.summary["started"] > latest or any(one.summary["status"] in UNFINISHED for one in run.records):
            continue
        try:
            for node in () if options.dry_run else run.records:
                shutil.rmtree(str(node.folder))
            messages.say(f"{'would delete' if options.dry_run else 'deleted'} {run.id}")
        except OSError as error:
            messages.error(f"cannot delete {run.id}: {error.strerror or error}")
            status = 1
    return status
