"""Reading a small file that a user named, and what an editor may have left in it."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from repro.errors import ReproError

BOM = b"\xef\xbb\xbf"


def read_limited(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise ReproError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > limit:
        raise ReproError(f"{path} is over the limit of {limit / 2**20:.3g} MiB; is it the right file?")
    return content


def read_shell_file(path: Path, limit: int) -> bytes:
    text = read_limited(path, limit)
    # Further on, a script may carry a binary payload.
    if b"\0" in text[:4096]:
        raise ReproError(f"{path} is not a text that bash can run: it is binary, or UTF-16. Save a script as UTF-8")
    return text


def crlf_lines(content: bytes) -> Iterator[int]:
    """The number of each line that ends in a carriage return."""
    return (number for number, line in enumerate(content.split(b"\n"), 1) if line.endswith(b"\r"))


def walk(root: str | Path) -> Iterator[tuple[str, os.stat_result]]:
    """`root` and all beneath it. Only `root` itself is followed if it is a link."""
    pending = [os.path.realpath(root)]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            info = os.lstat(path)
            yield path, info
            if stat.S_ISDIR(info.st_mode):
                pending += (os.path.join(path, name) for name in os.listdir(path))
