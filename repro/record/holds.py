"""A command's note that it is using the store, which keeps `repro prune` away from what it needs."""

from __future__ import annotations

import copy
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from repro.record.files import write_text
from repro.record.processes import process_start, process_table
from repro.record.store import Store, is_id, new_id

# Whether a process of another host is alive cannot be seen, so one that was killed holds on for this long.
_OTHER_HOSTS_SECONDS = 7 * 86400


class Hold(NamedTuple):
    path: Path
    # The ids of earlier records that the command reads. Those that it makes name the hold themselves.
    records: Sequence[str]
    is_live: bool


@contextmanager
def holding(store: Store, records: Sequence[str] = ()) -> Iterator[Store]:
    """Give a store whose new records, like those in `records`, are not pruned until the block ends."""
    if store.hold:
        yield store
        return
    held = copy.copy(store)
    held.hold = new_id()
    process = {"pid": os.getpid(), "start": process_start(os.getpid()), "table": process_table()}
    # A run reports a store that it cannot write to.
    with suppress(OSError):
        text = json.dumps({**process, "records": list(records)})
        write_text(store.made(store.holds.name) / held.hold, text, 0o644, is_essential=True)
    try:
        yield held
    finally:
        with suppress(OSError):
            (store.holds / held.hold).unlink()


def holds_in(store: Store) -> Iterator[Hold]:
    for path in store.holds.glob("*"):
        if is_id(path.name):
            with suppress(FileNotFoundError):
                yield _read(path)


def _read(path: Path) -> Hold:
    is_recent = time.time() - path.stat().st_mtime < _OTHER_HOSTS_SECONDS
    try:
        hold = json.loads(path.read_bytes())
        is_here = hold["table"] == process_table()
        is_live = process_start(hold["pid"]) == hold["start"] if is_here else is_recent
        return Hold(path, list(hold["records"]), is_live)
    except (PermissionError, ValueError, LookupError, TypeError):
        return Hold(path, (), is_recent)
