"""Reading the snapshot of a run's source and configs."""

from __future__ import annotations

import json
import os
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


class Snapshot:
    def __init__(self, record: Record) -> None:
        self._record, self.document = record, record.document(DOCUMENT)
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
            if any(
                os.path.normpath(name) != name or name.split("/")[0] in (".", "..") or "\0" in name for name in files
            ):
                raise ValueError
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            raise Damaged(self._record.folder, "its snapshot has the wrong shape") from None
        return files

    @cached_property
    def commits(self) -> list[tuple[str, str]]:
        """Each one's hash and subject, from the newest."""
        try:
            return [(str(commit), str(subject)) for commit, subject in self._stored("commits")]
        except (LookupError, TypeError, ValueError, RecursionError):
            raise Damaged(self._record.folder, "its snapshot has the wrong shape") from None

    def digests(self) -> set[str]:
        return {str(self.document["tree"]), str(self.document["commits"]), *(one.digest for one in self.files.values())}

    def named(self, field: str) -> dict[str, str]:
        """The files that are "left_out" or "inexact", each with the reason."""
        return {str(name): str(why) for name, why in dict(self.document.get(field) or {}).items()}
