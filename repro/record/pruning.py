"""Freeing what no record needs any longer: files of snapshots, and the outputs of test runs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from repro.errors import ReproError
from repro.record.model import Record
from repro.record.objects import files_in, own_folder
from repro.record.snapshot import Snapshot
from repro.record.store import Store


class StillNeeded(Exception):
    """Why it cannot be told which files of snapshots are unused."""


def unused_objects(store: Store, kept: Sequence[Record], unreadable: Sequence[str]) -> list[Path]:
    # Listed first, so that those of a run that starts meanwhile are not among them.
    stored = dict(files_in(own_folder(store.home)))
    folders = [store.runs / name for name in unreadable]
    if own := [folder.name for folder in folders if folder.exists() and folder.stat().st_uid == os.getuid()]:
        raise StillNeeded(f"the record {own[0]} does not open")
    trees = set()
    for record in kept:
        try:
            snapshot = Snapshot.of(record)
            if not snapshot and record.summary["status"] == "running":
                raise StillNeeded(f"{record.id} is still starting")
            if snapshot and snapshot.document.get("owner") == os.getuid():
                key = snapshot.document.get("tree"), snapshot.document.get("commits")
                for digest in () if key in trees else snapshot.digests():
                    stored.pop(digest, None)
                trees.add(key)
        except (ReproError, OSError, KeyError):
            raise StillNeeded(f"the snapshot of {record.id} does not open") from None
    return list(stored.values())


def unused_outputs(store: Store, kept: Sequence[Record], deleted: Sequence[Record]) -> Iterator[Path]:
    """Those of the deleted runs. An earlier release did not note them, so its own go by their age."""
    needed = {record.summary.get("output") for record in kept}
    freed = {record.summary.get("output") for record in deleted}
    newest_deleted = max((record.id.rpartition("-")[0] for record in deleted), default="")
    may_be_needed = any(_may_have_unnoted_output(record) for record in kept)
    for folder in sorted((store.home / "outputs").glob("[0-9]*")):
        path, began = os.path.realpath(folder), folder.name.rpartition("-")[0]
        is_ours = re.fullmatch(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}", folder.name) and not folder.is_symlink()
        if is_ours and path not in needed and (path in freed or (began <= newest_deleted and not may_be_needed)):
            yield folder


def _may_have_unnoted_output(record: Record) -> bool:
    is_a_test = record.summary.get("replay_of") or record.summary["command"][:1] == ["verify"]
    return bool(is_a_test) and "output" not in record.summary
