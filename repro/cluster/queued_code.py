"""What has changed in a job's code between its submission and its start."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from repro.diff.code import changed_files
from repro.provenance.project_files import is_source
from repro.provenance.snapshot_taking import SnapshotTaker
from repro.record.model import Record
from repro.record.objects import Objects, own_folder
from repro.record.snapshot import Snapshot
from repro.record.store import Store


def changed_since(submission: Record, store: Store, secrets: Collection[str]) -> list[str]:
    """Of the files that it had. Other jobs leave new configs and results all the time."""
    if not (snapshot := Snapshot.of(submission)):
        return []
    with tempfile.TemporaryDirectory(prefix="repro-") as scratch:
        taker = SnapshotTaker(snapshot.root, Objects(own_folder(store.home), Path(scratch), (0o700, 0o600)), secrets)
        for name in snapshot.files:
            taker.add(os.path.join(snapshot.root, name), float("inf"))
    return [name for name, _ in changed_files(snapshot.files, taker.files) if is_source(name) or name.endswith(".json")]
