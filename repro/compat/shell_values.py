"""What the shell does with text and numbers, where Python would do otherwise."""

from __future__ import annotations

import operator
import os
import re
from fnmatch import fnmatchcase

from repro.errors import ReproError

COMPARISONS = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}


class Words(list[str]):
    """Several words, or none, as the value of one flag."""


def split(text: str) -> list[str]:
    """The words of an unquoted expansion."""
    return Words(re.findall(r"[^ \t\n]+", text))


def fields(text: str, separator: str, count: int = 0) -> list[str]:
    """As `IFS=separator read -r` into `count` variables, the last of which takes the rest; or into an array."""
    line = text.partition("\n")[0]
    if separator == " ":
        found = re.split(r"[ \t]+", line.strip(" \t"), maxsplit=count - 1) if count != 1 else [line.strip(" \t")]
        found = found if count else split(line)
    else:
        found = line.split(separator)
        found = found if found[-1] else found[:-1]
        found = line.split(separator, count - 1) if 0 < count < len(found) else found
    return found + [""] * (count - len(found))


def escapes(text: str) -> str:
    """As `echo -e`."""
    named = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b", "033": "\x1b", "\\": "\\"}
    return re.sub(r"\\(033|[ntre\\])", lambda match: named[match[1]], text)


def lower(switch: bool) -> str:
    return "true" if switch else "false"


def number(text: str) -> int:
    """As in `$((...))`, where nothing counts as 0."""
    if not re.fullmatch(r"\s*([-+]?(0|[1-9][0-9]{0,17}))?\s*", text):
        raise ReproError(f"the recipe computes with {text[:80]!r}, which is not a whole number")
    return int(text.strip() or 0)


def divide(a: int, b: int) -> int:
    """Towards zero."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def remainder(a: int, b: int) -> int:
    return a - b * divide(a, b)


def compares(a: object, comparison: str, b: object) -> bool:
    """As `[ a -lt b ]`, which is false where a side is not a whole number."""
    are_numbers = all(re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", str(side)) for side in (a, b))
    return are_numbers and bool(getattr(operator, comparison[1:])(int(str(a)), int(str(b))))


def matches(text: str, *patterns: str) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)


def trim(text: str, how: str, pattern: str) -> str:
    """As `${text#pattern}`, with `how` one of #, ##, % and %%."""
    lengths = range(len(text) + 1) if len(how) == 1 else range(len(text), -1, -1)
    for length in lengths:
        cut = length if how[0] == "#" else len(text) - length
        gone, kept = (text[:cut], text[cut:]) if how[0] == "#" else (text[cut:], text[:cut])
        if fnmatchcase(gone, pattern):
            return kept
    return text


def dirname(path: str) -> str:
    return os.path.dirname(path.rstrip("/") or path[:1]) or "."


def basename(path: str) -> str:
    return os.path.basename(path.rstrip("/")) or path[:1]
