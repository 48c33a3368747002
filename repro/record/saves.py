"""The one model of a save: the files that a launch's processes wrote between two steps."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

# Of each kind, with a state and without, a record keeps the last so many.
_MOST_SAVES = 500


@dataclass
class Save:
    launch: int
    # The step before it; or 0 and its `number`, for a trainer whose steps the probe cannot see.
    step: int
    number: int
    # Each file's size, and its date in nanoseconds, as it was closed.
    files: dict[str, int] = field(default_factory=dict)
    dates: dict[str, int] = field(default_factory=dict)
    # Those that hold weights or other state; and those that were not seen to be closed.
    states: list[str] = field(default_factory=list)
    unclosed: list[str] = field(default_factory=list)
    # When its first file was opened, and its last one closed.
    opened: float = 0
    closed: float = 0
    is_in_background: bool = False
    # Whether each of its writers went on to a step or to another save; or else has long written nothing more.
    went_on: bool = False
    is_quiet: bool = False

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Save:
        return cls(**{name: value for name, value in document.items() if name in cls.__dataclass_fields__})

    def as_document(self, shown: Callable[[str], str]) -> dict[str, Any]:
        by_path = {name: {shown(path): one for path, one in vars(self)[name].items()} for name in ("files", "dates")}
        paths = {name: sorted(map(shown, vars(self)[name])) for name in ("states", "unclosed")}
        return {**vars(self), **by_path, **paths}

    def is_unchanged(self, path: str) -> bool:
        with suppress(OSError):
            status = os.stat(path)
            return (status.st_size, status.st_mtime_ns) == (self.files[path], self.dates.get(path))
        return False


def saves_from(parts: Iterable[tuple[int, Sequence[Mapping[str, Any]]]]) -> list[Save]:
    """Join the launch and the events of each process's part. Return the saves from the oldest."""
    saves: dict[tuple[int, int, int, int], Save] = {}
    for launch, (header, *events) in (part for part in parts if part[1]):
        part = _replayed(Save(launch, header["step"], 0 if header["step"] else header["number"]), events)
        part.is_in_background = header["is_in_background"]
        key = launch, header["attempt"], part.step, part.number
        saves[key] = _joined(saves[key], part) if key in saves else part
    ordered = [saves[key] for key in sorted(saves) if saves[key].files]
    kinds = ([save for save in ordered if bool(save.states) is has_states] for has_states in (True, False))
    kept = {id(save) for kind in kinds for save in kind[-_MOST_SAVES:]}
    return [save for save in ordered if id(save) in kept]


def _replayed(save: Save, events: Sequence[Mapping[str, Any]]) -> Save:
    # Each file's size and date; None while it is open.
    files: dict[str, Sequence[int] | None] = {}
    states = set()
    for event in events:
        save.opened = save.opened or event["time"]
        if "opened" in event:
            files[event["opened"]], save.is_quiet = None, False
        elif "renamed" in event:
            files[event["to"]] = files.pop(event["renamed"], None)
        elif event.get("file"):
            files[event["closed"]], save.closed, save.is_quiet = event["file"], event["time"], False
        elif "closed" in event:
            files.pop(event["closed"], None)
        if event.get("is_state"):
            states.add(event.get("to") or event["opened"])
        save.went_on |= "went_on" in event
        save.is_quiet |= "is_quiet" in event or "went_on" in event
    save.files = {path: file[0] if file else 0 for path, file in files.items()}
    save.dates = {path: file[1] for path, file in files.items() if file}
    save.states = [path for path in files if path in states]
    save.unclosed = [path for path, file in files.items() if not file]
    return save


def _joined(a: Save, b: Save) -> Save:
    """Of a file that several ranks write, the last version counts."""
    newer = [path for path in b.files if b.dates.get(path, 0) >= a.dates.get(path, 0)]
    a.files |= {path: b.files[path] for path in newer}
    a.dates |= {path: b.dates[path] for path in newer if path in b.dates}
    a.states, a.unclosed = sorted({*a.states, *b.states}), sorted({*a.unclosed, *b.unclosed})
    a.opened, a.closed = min(a.opened, b.opened), max(a.closed, b.closed)
    a.is_in_background |= b.is_in_background
    a.went_on &= b.went_on
    a.is_quiet &= b.is_quiet
    return a
