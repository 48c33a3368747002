"""Our own lines on the terminal."""

import sys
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
