"""Bash's `getopts`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Found(NamedTuple):
    flag: str
    # Bash's OPTARG and OPTIND.
    value: str
    position: int


def getopts(letters: str, words: Sequence[str]) -> tuple[list[Found], int]:
    """Each round of the loop, and OPTIND after the last. A leading colon in `letters` is bash's silent mode."""
    found, done, is_silent = [], 0, letters.startswith(":")
    while done < len(words) and words[done].startswith("-") and words[done] != "-":
        rest, done = words[done][1:], done + 1
        if rest == "-":
            break
        while rest:
            flag, value, rest = rest[0], "", rest[1:]
            if flag == ":" or flag not in letters:
                flag, value = "?", flag * is_silent
            elif f"{flag}:" in letters and rest:
                value, rest = rest, ""
            elif f"{flag}:" in letters and done < len(words):
                value, done = words[done], done + 1
            elif f"{flag}:" in letters:
                flag, value = (":", flag) if is_silent else ("?", "")
            found.append(Found(flag, value, done if rest else done + 1))
    return found, done + 1
