"""A config file as a flat list of keys, each with its value and its line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from repro.compat.numbers import is_same_number

SIZE_LIMIT_BYTES = 1 << 20
DEPTH_LIMIT = 50
# Aliases multiply, so the size alone does not bound this.
VALUE_LIMIT = 100_000
# Of all keys and values together. An alias repeats a value, and each key repeats those above it.
CHARACTER_LIMIT = 4 << 20
TOO_LARGE = f"over {SIZE_LIMIT_BYTES >> 20} MiB"
TOO_DEEP, TOO_MANY = f"nested over {DEPTH_LIMIT} levels deep", f"over {VALUE_LIMIT:,} values long"
TOO_LONG = f"over {CHARACTER_LIMIT >> 20} MiB with its keys and aliases written out"
KeyPath = tuple[str | int, ...]
_LOOKS_TYPED = re.compile(r"(?i)true|false|null|[-+]?(\.?[0-9][0-9_.]*(e[-+]?[0-9]+)?|\.?inf|\.?nan)|[\[{\"!].*")


class Scalar(NamedTuple):
    # As a flag would have it.
    plain: str
    # As a diff shows it, which tells the text "1" from the number.
    shown: str


def text_scalar(text: str) -> Scalar:
    is_clear = text and text == text.strip() and text.isprintable() and not _LOOKS_TYPED.fullmatch(text)
    return Scalar(text, text if is_clear else json.dumps(text, ensure_ascii=False))


def typed_scalar(text: str) -> Scalar:
    return Scalar(text, text)


class Entry(NamedTuple):
    path: KeyPath
    # One, or a list's members.
    values: tuple[str, ...]
    shown: str
    line: int

    @property
    def key(self) -> str:
        return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).removeprefix(".")


def scalar_entry(path: KeyPath, scalar: Scalar, line: int) -> Entry:
    return Entry(path, (scalar.plain,), scalar.shown, line)


def list_entry(path: KeyPath, members: Sequence[Scalar], line: int) -> Entry:
    shown = (json.dumps(one.plain) if "," in one.shown and one.shown[0] != '"' else one.shown for one in members)
    return Entry(path, tuple(one.plain for one in members), f"[{', '.join(shown)}]", line)


class Problem(NamedTuple):
    # The code of `repro check`.
    code: str
    line: int
    message: str
    fix: str | None = None
    key: str = ""
    # Some readers take it, such as those that fill in a template or allow comments in JSON.
    may_be_meant: bool = False


class Document(NamedTuple):
    text: str
    # None where it is only text: Python, an unknown format, or what cannot be parsed.
    entries: tuple[Entry, ...] | None = None
    problems: tuple[Problem, ...] = ()
    # The limit that it is past, in words.
    limit: str | None = None


class OverLimit(Exception):
    """A config is past the limit that this names, and so is compared as text."""


class Budget:
    """Counts what a config holds while it is read, so that reading stops at a limit."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def spend(self, depth: int, values: int = 1) -> None:
        self._values += values
        if depth > DEPTH_LIMIT:
            raise OverLimit(TOO_DEEP)
        if self._values > VALUE_LIMIT:
            raise OverLimit(TOO_MANY)

    def spend_on_text(self, path: KeyPath, texts: Iterable[str]) -> None:
        self._characters += sum(len(str(part)) for part in path) + sum(map(len, texts))
        if self._characters > CHARACTER_LIMIT:
            raise OverLimit(TOO_LONG)


def repeated_key(path: KeyPath, line: int, first_line: int) -> Problem:
    key = Entry(path, (), "", line).key
    return Problem("config-duplicate-key", line, f"{key} is set again, after line {first_line}", key=key)


def is_written_as(value: object, written: Sequence[str] | None) -> bool:
    """Tell whether an entry's values stand for this text, number, switch or list."""
    members = value if isinstance(value, list) else [value]
    if written is None or len(members) != len(written):
        return False
    texts = (member if isinstance(member, str) else json.dumps(member) for member in members)
    return all(text == one or is_same_number(text, one) for text, one in zip(texts, written, strict=True))
