"""Leaving only the last state of each progress bar in a stored log."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import IO

from repro.record.log_formats import LINE_LIMIT_BYTES
from repro.record.model import Record

_CHUNK_BYTES = 1 << 20
_BAR = re.compile(rb"%\||it/s|s/it|it \[|ETA|\xe2\x94\x81")
# An inner bar is drawn on the next line, and then the cursor goes up again.
_INNER_BAR = re.compile(rb"\r?\n\r([^\r\n]*)\x1b\[A")


def folded(text: bytes) -> bytes:
    """A state is left out if the next one overwrites it, and it is a bar or differs only in its numbers."""
    lines = _INNER_BAR.sub(rb"\r\1", text).split(b"\n")
    return b"\n".join(b"\r".join(_kept(line.split(b"\r"))) if b"\r" in line[:-1] else line for line in lines)


def _kept(states: list[bytes]) -> list[bytes]:
    shown = [state for state in states if state.strip(b" \b")]
    kept = [one for one, later in pairwise(shown) if not _is_redrawn(one, later)]
    return [*kept, *shown[-1:], *[b""] * (not states[-1])]


def _is_redrawn(state: bytes, later: bytes) -> bool:
    return bool(_BAR.search(state)) or re.sub(rb"[0-9\s.]+", b"", state) == re.sub(rb"[0-9\s.]+", b"", later)


def fold_log(record: Record) -> None:
    """Once its metrics have been read. Each arrival keeps its time."""
    paths = [f"{record.folder}/{name}" for name in ("log.txt", "log.times")]
    with open(paths[0], "rb") as log:
        if not any(re.search(rb"\r(?!\n)", chunk) for chunk in iter(lambda: log.read(_CHUNK_BYTES), b"")):
            return
        mode = os.fstat(log.fileno()).st_mode & 0o777
        try:
            with _draft(paths[0], mode) as new_log, _draft(paths[1], mode) as times:
                for piece, time in _pieces(record, log):
                    times.write(b"%d %.3f\n" % (new_log.tell(), time) if time else b"")
                    new_log.write(piece)
            for path in paths:
                os.replace(f"{path}.draft", path)
        finally:
            for path in paths:
                with suppress(FileNotFoundError):
                    os.unlink(f"{path}.draft")


def _draft(path: str, mode: int) -> IO[bytes]:
    return open(f"{path}.draft", "wb", opener=lambda name, flags: os.open(name, flags, mode))


def _pieces(record: Record, log: IO[bytes]) -> Iterator[tuple[bytes, float | None]]:
    """The last two lines of a piece wait for the next, which may redraw them."""
    log.seek(0)
    rest = b""
    for data, time in record.log_pieces(log):
        text = (
            folded(rest + data[: max(data.rfind(b"\r"), 0)]) + data[max(data.rfind(b"\r"), 0) :]
            if b"\r" in data
            else rest + data
        )
        end = text.rfind(b"\n", 0, max(0, text.rfind(b"\n"))) + 1
        end = max(end, len(text) - 4 * LINE_LIMIT_BYTES)
        rest = text[end:]
        if end:
            yield folded(text[:end]), time
    yield folded(rest), None
