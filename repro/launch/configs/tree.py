"""The dicts and lists that json and tomllib give, as entries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from repro.launch.configs.document import (
    DEPTH_LIMIT,
    TOO_DEEP,
    Budget,
    Entry,
    KeyPath,
    OverLimit,
    Scalar,
    list_entry,
    scalar_entry,
    text_scalar,
    typed_scalar,
)


class Number(str):
    """As it was written."""


def flattened(tree: Any, lines: Mapping[KeyPath, int]) -> Iterator[Entry]:
    budget = Budget()
    for entry in _entries(tree, lines, (), 1):
        budget.spend(len(entry.path))
        budget.spend_on_text(entry.path, entry.values)
        yield entry


def _entries(node: Any, lines: Mapping[KeyPath, int], path: KeyPath, line: int) -> Iterator[Entry]:
    """A key with no line of its own has that of the key above it."""
    if len(path) > DEPTH_LIMIT:
        raise OverLimit(TOO_DEEP)
    line = lines.get(path, line)
    if isinstance(node, dict):
        yield from [Entry(path, (), "{}", line)] if path and not node else ()
        for name, value in node.items():
            yield from _entries(value, lines, (*path, name), line)
    elif not isinstance(node, list):
        yield scalar_entry(path, _scalar(node), line)
    elif any(isinstance(member, dict | list) for member in node):
        for number, member in enumerate(node):
            yield from _entries(member, lines, (*path, number), line)
    else:
        yield list_entry(path, list(map(_scalar, node)), line)


def _scalar(value: Any) -> Scalar:
    if value is None or isinstance(value, bool):
        return typed_scalar("null" if value is None else str(value).lower())
    return text_scalar(value) if type(value) is str else typed_scalar(str(value))
