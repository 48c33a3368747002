"""How PGLBox's shell scripts read YAML, quirks included. The twin of legacy_sh/shared/pglbox_util.sh."""

from __future__ import annotations

import re
from collections.abc import Iterator


def parse_yaml2(text: str, key: str) -> str:
    """What `parse_yaml2 FILE KEY` prints: the first word after the colon, for each line that starts with `key`."""
    # The key is a basic regular expression, in which these characters are plain.
    pattern = re.compile(re.sub(r"[+?(){}|]", r"\\\g<0>", key))
    printed = []
    for line in _uncommented_lines(text):
        if pattern.match(line):
            _, colon, rest = line.partition(":")
            words = re.findall(r"[^ \t]+", colon + rest)
            printed.append(words[1].replace('"', "") if len(words) > 1 else "")
    return "".join(f"{value}\n" for value in printed)


def grep_field(text: str, word: str, field: int, selector: str = "") -> str:
    """Colon-separated field `field` (from 1), without spaces, of each line that holds `word` outside a comment.

    A line must also hold `selector`, if only in its comment.
    """
    found = []
    for line, uncommented in zip(_lines(text), _uncommented_lines(text), strict=True):
        if selector in line and word in uncommented:
            fields = uncommented.split(":")
            found.append(fields[field - 1].replace(" ", "") if field <= len(fields) else "")
    return "".join(f"{value}\n" for value in found)


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _uncommented_lines(text: str) -> Iterator[str]:
    return (line.partition("#")[0] for line in _lines(text))
