"""Finding the files that a test run has saved, so that its record keeps the digests of their tensors."""

from __future__ import annotations

import os
from collections.abc import Callable

from repro.probe.saves import STATE_ENDINGS
from repro.record.model import Record
from repro.record.saved_files import SavedFile, add_saved_files
from repro.record.saves import Save


def note_the_saves(record: Record, path_of: Callable[[str], str]) -> None:
    """Call it before another run in the same place can overwrite them."""
    found: dict[str, SavedFile] = {}
    for save in map(Save.from_document, record.probe.saves):
        # A position in the data may be saved as JSON.
        for path in (path for path in save.files if path in save.states or path.endswith(".json")):
            found.pop(path_of(path), None)
            problem = "the run ended before it was closed" if path in save.unclosed else None
            if os.path.isfile(path_of(path)):
                found[path_of(path)] = SavedFile(name_of(path, record), save.step or None, problem=problem)
    add_saved_files(record, found)


def note_the_folder(record: Record) -> None:
    """Native code may have saved files that the probe did not see. A protected run has left them all in its folder."""
    output = record.summary.get("output")
    every = (os.path.join(folder, name) for folder, _, names in (os.walk(output) if output else ()) for name in names)
    paths = sorted(path for path in every if path.endswith(STATE_ENDINGS) and not os.path.islink(path))
    if paths:
        add_saved_files(record, {path: SavedFile(name_of(path, record)) for path in paths})


def name_of(path: str, record: Record) -> str:
    """Return a name for it that does not hold the run's own folder."""
    if output := record.summary.get("output"):
        path = path.removeprefix(f"{output}/written") if path.startswith(f"{output}/written/") else path
        path = path.removeprefix(f"{output}/")
    return path.removeprefix(f"{record.summary['workdir']}/")
