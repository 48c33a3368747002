"""`repro prune`."""

from __future__ import annotations

import time

from repro import messages
from repro.cli.parser import Parser, age
from repro.cli.run_options import caller_store, current_listing
from repro.errors import ReproError
from repro.messages import counted, printable
from repro.protection.folders import remove_tree
from repro.record import pruning
from repro.record.model import Record
from repro.record.store import Store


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
    store, runs = caller_store(), current_listing().runs
    verb = "would delete" if options.dry_run else "deleted"
    unwanted = [run for run in runs[: -(options.keep or 0) or None] if run.summary["started"] <= latest]
    going, kept = pruning.prunable(store, runs, unwanted)
    for identifier, reason in kept.items():
        messages.note(f"kept {identifier}, since {reason}")
    deleted: list[Record] = []
    for run in going:
        try:
            for record in () if options.dry_run else run.records:
                if foreign := pruning.delete_record(record):
                    names = messages.some(foreign, 5)
                    messages.note(printable(f"kept what repro did not write in {record.folder}: {names}"))
            messages.say(f"{verb} {run.id}")
            deleted += run.records
        except OSError as error:
            messages.error(f"cannot delete {run.id}: {error.strerror or error}")
            status = 1
    remaining = list({record for run in runs for record in run.records} - set(deleted))
    for folder in pruning.unused_outputs(store, remaining, deleted):
        if not options.dry_run:
            remove_tree(folder)
        messages.note(f"{verb} the test output {folder}")
    try:
        count, size = _free_objects(store, deleted, options.dry_run)
        if count:
            messages.note(f"{verb} {counted(count, 'file')} of snapshots, {size / 1e6:.1f} MB")
    except pruning.StillNeeded as reason:
        messages.warn(f"the files of snapshots are kept, since {reason}")
    except OSError as error:
        raise ReproError(f"cannot delete the files of snapshots in {store.home}: {error.strerror}") from None
    return status


def _free_objects(store: Store, deleted: list[Record], is_dry: bool) -> tuple[int, int]:
    """Return the number of unused objects, and their bytes."""
    if not is_dry:
        pruning.remove_dead_holds(store)
        pruning.bring_back_objects(store)
    unused = pruning.unused_objects(store, deleted)
    size = sum(path.stat().st_size for path in unused.values())
    if unused and not is_dry:
        pruning.delete_objects(store, unused)
    return len(unused), size
