"""Our own lines on the terminal."""

import sys
from collections.abc import Sequence
from typing import TextIO


def write(stream: TextIO, text: str) -> None:
    """Write at once. A closed or full terminal must not end a training run."""
    try:
        try:
            stream.write(text)
        except UnicodeEncodeError:
            stream.write(text.encode("ascii", "backslashreplace").decode())
        stream.flush()
    except OSError:
        pass


def say(line: str) -> None:
    write(sys.stdout, f"{line}\n")


def note(line: str) -> None:
    write(sys.stderr, f"{line}\n")


def warn(message: str) -> None:
    note(f"repro: warning: {message}")


def error(message: str) -> None:
    note(f"repro: error: {message}")


def some(names: Sequence[object], most: int, total: int | None = None) -> str:
    """`a, b and 3 more`. `total` is for a list of which `names` is only the start."""
    more = (total or len(names)) - most
    return ", ".join(map(str, names[:most])) + (f" and {more} more" if more > 0 else "")
