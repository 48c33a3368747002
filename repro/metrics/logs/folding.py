"""Leaving only the last state of each progress bar in a stored log."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from typing import IO

from repro.metrics.logs.formats import LINE_LIMIT_BYTES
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


def fold_log(record: Record, marks: Collection[int]) -> dict[int, int]:
    """Fold a log whose metrics have been read. Return the new offset of each of the `marks` that may have moved."""
    paths = [f"{record.folder}/{name}" for name in ("log.txt", "log.times")]
    moved = {}
    with open(paths[0], "rb") as log:
        if not any(re.search(rb"\r(?!\n)", chunk) for chunk in iter(lambda: log.read(_CHUNK_BYTES), b"")):
            return {}
        mode = os.fstat(log.fileno()).st_mode & 0o777
        try:
            with _draft(paths[0], mode) as new_log, _draft(paths[1], mode) as times:
                for mark, pieces in groupby(_marked_pieces(record, log, marks), key=lambda piece: piece[0]):
                    moved[mark] = new_log.tell()
                    for piece, time in _folded_pieces(piece[1:] for piece in pieces):
                        times.write(b"%d %.3f\n" % (new_log.tell(), time) if time and piece else b"")
                        new_log.write(piece)
                end = new_log.tell()
            for path in paths:
                os.replace(f"{path}.draft", path)
        finally:
            for path in paths:
                with suppress(FileNotFoundError):
                    os.unlink(f"{path}.draft")
    return {mark: moved.get(mark, end) for mark in marks}


def _marked_pieces(record: Record, log: IO[bytes], marks: Collection[int]) -> Iterator[tuple[int, bytes, float | None]]:
    """Yield pieces that reach over no mark, each with the last mark before it and with its time."""
    later, mark, position = sorted({*marks} - {0}, reverse=True), 0, 0
    for data, time in record.log_pieces(log):
        while later and later[-1] < position + len(data):
            count = later[-1] - position
            yield mark, data[:count], time
            data, mark = data[count:], later.pop()
            position = mark
        yield mark, data, time
        position += len(data)


def _draft(path: str, mode: int) -> IO[bytes]:
    return open(f"{path}.draft", "wb", opener=lambda name, flags: os.open(name, flags, mode))


def _folded_pieces(pieces: Iterable[tuple[bytes, float | None]]) -> Iterator[tuple[bytes, float | None]]:
    """The last two lines of a piece wait for the next, which may redraw them."""
    rest, time = b"", None
    for data, time in pieces:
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
    yield folded(rest), time
