"""Our own lines on the terminal."""

import re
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


def printable(text: object) -> str:
    """A log or a record from elsewhere must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def counted(count: int, name: str) -> str:
    ending = "es" if name.endswith(("s", "ch")) else "s"
    return f"{count:,} {name}{'' if count == 1 else ending}"


def listed(items: Sequence[str]) -> str:
    """Return them as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
