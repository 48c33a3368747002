"""The files, the lines and the commits in which two runs' snapshots differ."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from repro.masking.secrets import mask_source
from repro.provenance.project_files import is_source
from repro.record.model import Record
from repro.record.snapshot import Entry, Snapshot

# difflib's time grows with the square of a file's length.
_MOST_FILES, _MOST_CHANGED_LINES, _MOST_LINES = 200, 5000, 20_000
_MOST_SHOWN_COMMITS, _LONGEST_LINE = 20, 500


class FileChange(NamedTuple):
    path: str
    # "added", "removed" or "changed".
    status: str
    # As a unified diff has them, without its header. None past the limits.
    lines: list[str] | None


class CodeChanges(NamedTuple):
    # Each as its short hash and its subject: those that only the second run has, and only the first.
    commits_added: list[str]
    commits_removed: list[str]
    files: list[FileChange]

    def as_document(self) -> dict[str, object]:
        return {**self._asdict(), "files": [one._asdict() for one in self.files]}

    def lines(self) -> Iterator[str]:
        for sign, commits in (("+", self.commits_added), ("-", self.commits_removed)):
            yield from (f"commit {sign} {commit}" for commit in commits[:_MOST_SHOWN_COMMITS])
            if (more := len(commits) - _MOST_SHOWN_COMMITS) > 0:
                yield f"commit {sign} and {more} more"
        for file in self.files:
            yield f"{file.status} {file.path}"
            yield from file.lines or ()


def code_changes(a: Record, b: Record) -> CodeChanges | None:
    """None unless both have a snapshot."""
    left, right = Snapshot.of(a), Snapshot.of(b)
    if not (left and right):
        return None
    files: list[FileChange] = []
    room = _MOST_LINES
    outputs = {one.summary.get("test_output") for one in (a, b)}
    masked = {*left.named("inexact"), *right.named("inexact")}
    for name, status in changed_files(left.files, right.files):
        if outputs.intersection(name.split("/")):
            continue
        if status == "changed" and name in masked and _differ_only_in_masks(left, right, name):
            continue
        lines = _lines(_text(left, name), _text(right, name)) if len(files) < _MOST_FILES and room > 0 else None
        files.append(FileChange(name, status, lines))
        room -= len(lines or ())
    return CodeChanges(_only_in(right, left), _only_in(left, right), files)


def changed_files(a: Mapping[str, Entry], b: Mapping[str, Entry]) -> Iterator[tuple[str, str]]:
    """A run may itself leave files such as `results.json`; and what it uses outside the project has any name."""
    for name in sorted({*a, *b}):
        if name in a and name in b:
            yield from [(name, "changed")] * (a[name] != b[name])
        elif is_source(name) and not name.startswith("/"):
            yield name, "removed" if name in a else "added"


def _differ_only_in_masks(a: Snapshot, b: Snapshot, name: str) -> bool:
    """An earlier release may have left a secret that is masked today."""
    first, second = (mask_source(os.fsdecode(side.content(side.files[name].digest)), name) for side in (a, b))
    return first == second and a.files[name].kind == b.files[name].kind


def _text(snapshot: Snapshot, name: str) -> list[str]:
    content = snapshot.content(snapshot.files[name].digest) if name in snapshot.files else b""
    return content.decode(errors="replace").splitlines()


def _lines(a: list[str], b: list[str]) -> list[str] | None:
    if len(set(a) ^ set(b)) > _MOST_CHANGED_LINES or len(a) + len(b) > 2 * _MOST_LINES:
        return None
    return [line[:_LONGEST_LINE] for line in difflib.unified_diff(a, b, lineterm="", n=2)][2:]


def _only_in(own: Snapshot, other: Snapshot) -> list[str]:
    """Up to the first that both have, since each list ends at some depth."""
    shared, commits = {commit for commit, _ in other.commits}, []
    for commit, subject in own.commits if shared else ():
        if commit in shared:
            break
        commits.append(f"{commit[:10]} {subject}")
    return commits
