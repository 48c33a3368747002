"""The files that a test run saved, by the digests of their tensors. They outlast the files in the record."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from repro.masking.secrets import mask_tokens
from repro.probe.schema import as_document
from repro.record.files import write_text
from repro.record.model import Record
from repro.record.streams import parsed

DOCUMENT, MOST_FILES = "saved.json", 256


class SavedFile(NamedTuple):
    # It is the same in two runs that have different folders.
    name: str
    # The step before it, where the probe saw both.
    step: int | None = None
    # See `tensor_files.Contents`.
    tensors: Mapping[str, str] = {}
    integers: Mapping[str, str] = {}
    # Of its bytes, where it has no tensor that can be read.
    digest: str | None = None
    # Why it could not be read.
    problem: str | None = None


class _Document(NamedTuple):
    files: Sequence[SavedFile]


def saved_files_of(record: Record) -> Sequence[SavedFile] | None:
    """Return None where they were not read, as after `repro run`."""
    return record.typed(_Document, DOCUMENT).files if record.has(DOCUMENT) else None


def add_saved_files(record: Record, found: Mapping[str, SavedFile]) -> None:
    """`found` has the path at which each one lies now, from the oldest. The last MOST_FILES are read."""
    known = saved_files_of(record) or ()
    names = {one.name for one in known}
    new = {path: one for path, one in found.items() if one.name not in names}
    wanted = [path for path, one in new.items() if not one.problem][-MOST_FILES:]
    answers = dict(zip_longest(wanted, _read(wanted), fillvalue={"problem": "its reader ran out of memory"}))
    left_out = {"problem": f"only the last {MOST_FILES} files are read"}
    files = [one if one.problem else one._replace(**answers.get(path, left_out)) for path, one in new.items()]
    with suppress(OSError):
        mode = os.stat(f"{record.folder}/run.json").st_mode & 0o777
        text = json.dumps(as_document(_Document([*known, *files])))
        write_text(Path(f"{record.folder}/{DOCUMENT}"), mask_tokens(text), mode)


def _read(paths: Sequence[str]) -> Iterator[dict[str, object]]:
    if paths:
        program = [sys.executable, "-IS", str(Path(__file__).with_name("tensor_files.py"))]
        done = subprocess.run(program, input=json.dumps(paths).encode(), capture_output=True)
        yield from filter(None, map(parsed, done.stdout.splitlines()))
