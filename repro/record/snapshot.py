"""Reading the snapshot of a run's source and configs."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from repro.record import objects
from repro.record.model import Damaged, Record

DOCUMENT = "snapshot.json"
KINDS = ("file", "program", "link")


class Entry(NamedTuple):
    # Of its content as it is stored, which for a link is its target.
    digest: str
    kind: str


class _Later(NamedTuple):
    later: Mapping[str, Mapping[str, Sequence[str] | None]] = {}


class Snapshot:
    def __init__(self, record: Record) -> None:
        self._record, self.document = record, record.document(DOCUMENT)
        # One training of a sweep has the files of its own launch.
        self._launch = record.first_launch
        self.root = str(self.document.get("root"))

    @classmethod
    def of(cls, record: Record) -> Snapshot | None:
        return cls(record) if record.has(DOCUMENT) else None

    def content(self, digest: str) -> bytes:
        return objects.content_of(self._record, self.document.get("owner"), digest)

    def packed(self, digest: str) -> bytes:
        # A damaged object must not travel on.
        self.content(digest)
        return objects.packed(self._record, self.document.get("owner"), digest)

    def _stored(self, name: str) -> Any:
        return json.loads(self.content(str(self.document[name])))

    @cached_property
    def files(self) -> dict[str, Entry]:
        """By their paths from the root. One outside it has its absolute path."""
        try:
            files = {name: Entry(*map(str, entry)) for name, entry in self._stored("tree").items()}
            for launch, changed in self._later():
                files |= {name: entry for name, entry in changed.items() if entry and launch <= self._launch}
                for name in (name for name, entry in changed.items() if not entry and launch <= self._launch):
                    files.pop(name, None)
            if any(
                os.path.normpath(name) != name or name.split("/")[0] in (".", "..") or "\0" in name for name in files
            ):
                raise ValueError
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            raise Damaged(self._record.folder, "its snapshot has the wrong shape") from None
        return files

    def _later(self) -> list[tuple[int, dict[str, Entry | None]]]:
        """Return, for later launches, the files that had changed or gone by then."""
        later = self._record.typed(_Later, DOCUMENT).later
        entries = (one for own in later.values() for one in own.values() if one)
        if not all(map(str.isdecimal, later)) or any(len(one) != len(Entry._fields) for one in entries):
            raise Damaged(self._record.folder, "its snapshot has the wrong shape")
        return sorted(
            (int(launch), {name: Entry(*one) if one else None for name, one in own.items()})
            for launch, own in later.items()
        )

    def changed_later(self) -> set[str]:
        return {name for _, changed in self._later() for name in changed}

    @cached_property
    def commits(self) -> list[tuple[str, str]]:
        """Each one's hash and subject, from the newest."""
        try:
            return [(str(commit), str(subject)) for commit, subject in self._stored("commits")]
        except (LookupError, TypeError, ValueError, RecursionError):
            raise Damaged(self._record.folder, "its snapshot has the wrong shape") from None

    def digests(self) -> set[str]:
        first = (Entry(*entry) for entry in self._stored("tree").values()) if self._launch > 1 else self.files.values()
        later = (entry for _, changed in self._later() for entry in changed.values() if entry)
        return {str(self.document["tree"]), str(self.document["commits"]), *(one.digest for one in (*first, *later))}

    def named(self, field: str) -> dict[str, str]:
        """The files that are "left_out" or "inexact", each with the reason."""
        return {str(name): str(why) for name, why in dict(self.document.get(field) or {}).items()}
