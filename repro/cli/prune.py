"""`repro prune`."""

from __future__ import annotations

import shutil
import time

from repro import messages
from repro.cli.parser import Parser, age
from repro.cli.run_options import caller_store, current_listing
from repro.record.model import UNFINISHED, Record
from repro.record.pruning import StillNeeded, unused_objects, unused_outputs
from repro.run.protection.folders import remove_tree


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
    runs = current_listing().runs
    verb, deleted = "would delete" if options.dry_run else "deleted", []
    for run in runs[: -(options.keep or 0) or None]:
        if run.summary["started"] > latest or any(one.summary["status"] in UNFINISHED for one in run.records):
            continue
        try:
            for node in () if options.dry_run else run.records:
                shutil.rmtree(str(node.folder))
            messages.say(f"{verb} {run.id}")
            deleted += run.records
        except OSError as error:
            messages.error(f"cannot delete {run.id}: {error.strerror or error}")
            status = 1
    _free(deleted, verb, options.dry_run)
    return status


def _free(deleted: list[Record], verb: str, is_dry: bool) -> None:
    """The store is listed anew, since a run may have started meanwhile."""
    store, gone = caller_store(), {record.id for record in deleted}
    runs, unreadable = store.listing()
    kept = [record for run in runs for record in run.records if record.id not in gone]
    for folder in unused_outputs(store, kept, deleted):
        if not is_dry:
            remove_tree(folder)
        messages.note(f"{verb} the test output {folder}")
    try:
        unused = unused_objects(store, kept, list(unreadable))
    except StillNeeded as reason:
        messages.warn(f"the files of snapshots are kept, since {reason}")
        return
    size = sum(path.stat().st_size for path in unused)
    for path in () if is_dry else unused:
        path.unlink(missing_ok=True)
    if unused:
        messages.note(f"{verb} {len(unused):,} file(s) of snapshots, {size / 1e6:.1f} MB")
