"""The loss in TensorBoard's event files. Its own reader would bring gRPC, protobuf and NumPy into the core."""

from __future__ import annotations

import os
import re
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from repro.record.metrics import MOST_POINTS, Point

MOST_ENTRIES = 20_000
_RECORD_LIMIT_BYTES = 1 << 16
_FIXED_SIZES = {1: 8, 5: 4}
# Field numbers of event.proto, summary.proto and tensor.proto.
_WALL_TIME, _STEP, _SUMMARY, _TAG, _SIMPLE_VALUE, _TENSOR, _CONTENT, _FLOAT, _DOUBLE = 1, 2, 5, 1, 2, 8, 4, 5, 6


def event_files(folders: Iterable[str], since: float) -> list[str]:
    """Those written since then, in the first folder that has any. It looks at the nearest entries first."""
    for top in folders:
        found, pending, count = [], deque([top]), 0
        while pending and count < MOST_ENTRIES:
            with suppress(OSError), os.scandir(pending.popleft()) as entries:
                for entry in islice(entries, MOST_ENTRIES):
                    count += 1
                    if entry.is_dir(follow_symlinks=False) and entry.name[0] != ".":
                        pending.append(entry.path)
                    elif ".tfevents." in entry.name and entry.is_file() and entry.stat().st_mtime >= since:
                        found.append(entry.path)
        if found:
            return sorted(found)
    return []


def read_losses(paths: Iterable[str], since: float = 0) -> list[Point]:
    """Of the plainest tag that is a training loss."""
    by_tag: dict[str, dict[tuple[int, str], Point]] = {}
    for path in paths:
        # The last record of a running or killed writer is cut short.
        with suppress(OSError, struct.error, IndexError, KeyError, TypeError, ValueError):
            for tag, point in islice(_losses(path), MOST_POINTS):
                if (point.time or since) >= since:
                    by_tag.setdefault(tag, {})[point.step, point.loss] = point
    tags = [tag for tag in by_tag if not re.search(r"(?i)val|test|dev|scale|samples", tag)]
    best = min(tags, key=lambda tag: (-len(by_tag[tag]), len(tag), tag), default=None)
    return [point for _, point in sorted(by_tag[best].items())] if best else []


def _losses(path: str) -> Iterator[tuple[str, Point]]:
    with open(path, "rb") as file:
        while header := file.read(12):
            (size,) = struct.unpack("<Q", header[:8])
            if size > _RECORD_LIMIT_BYTES:
                file.seek(size + 4, os.SEEK_CUR)
                continue
            content = file.read(size + 4)
            if len(content) < size + 4 or b"oss" not in content:
                continue
            event = dict(_fields(content[:size]))
            for _, entry in _fields(event.get(_SUMMARY, b"")):
                value = dict(_fields(entry))
                tensor = dict(_fields(value.get(_TENSOR, b"")))
                raw = value.get(_SIMPLE_VALUE) or tensor.get(_FLOAT) or tensor.get(_DOUBLE) or tensor.get(_CONTENT, b"")
                if b"loss" in value.get(_TAG, b"").lower() and len(raw) in (4, 8):
                    loss = f"{struct.unpack('<f', raw)[0]:.9g}" if len(raw) == 4 else repr(struct.unpack("<d", raw)[0])
                    step, time = _varint(event.get(_STEP, b"\0"), 0)[0], struct.unpack("<d", event[_WALL_TIME])[0]
                    yield value[_TAG].decode(errors="replace"), Point(step, loss, time=time)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(message):
        key, start = _varint(message, position)
        if key & 7 == 0:
            position = _varint(message, start)[1]
        elif key & 7 == 2:
            size, start = _varint(message, start)
            position = start + size
        else:
            position = start + _FIXED_SIZES[key & 7]
        yield key >> 3, message[start:position]


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number, position = number | (data[position] & 127) << shift, position + 1
        if data[position - 1] < 128:
            break
    return number, position
