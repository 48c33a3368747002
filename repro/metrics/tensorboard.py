"""The scalars in TensorBoard's event files. Its own reader would bring gRPC, protobuf and NumPy into the core."""

from __future__ import annotations

import os
import re
import struct
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from repro.metrics.points import EVALUATION_WORD, Point, Points, Series, is_evaluation

MOST_ENTRIES = 20_000
_MOST_SCALARS, _MOST_TAGS = 2_000_000, 500
_TRAINING_LOSSES = (
    "train/loss",  # transformers, verl's SFT
    "lm loss",  # Megatron
    "actor/pg_loss",  # verl's PPO
    "train/samples/train_loss",  # DeepSpeed
    "loss_metrics/global_avg_loss",  # torchtitan
    "train/current_loss",  # icefall
    *("train_loss_step", "train/loss_step", "train_loss", "loss/train", "loss"),
)
# A group such as `losses/` also holds an entropy.
_A_LOSS = r"(?i)loss[^/]*$|loss(es)?/(train|total)\w*$|loss[^/]*/train\w*$"
_NOT_LOSSES = r"(?i)scale|vs samples|vs tokens"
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


class Scalars(NamedTuple):
    points: Points
    metrics: dict[str, Series]


def read_scalars(paths: Iterable[str], since: float = 0) -> Scalars:
    """Training and validation may share a tag, in two folders."""
    by_tag: dict[str, dict[tuple[int, str], float]] = {}
    for path in paths:
        folder = os.path.basename(os.path.dirname(path))
        word = re.fullmatch(rf"(?:.*_)?{EVALUATION_WORD.removeprefix('(?i)')}", folder.lower())
        # The last record of a running or killed writer is cut short.
        with suppress(OSError, struct.error, IndexError, KeyError, TypeError, ValueError):
            for tag, step, text, time in islice(_scalars(path), _MOST_SCALARS):
                name = f"{word[1]}/{tag}" if word and not is_evaluation(tag) else tag
                if time >= since and (name in by_tag or len(by_tag) < _MOST_TAGS):
                    by_tag.setdefault(name, {})[step, text] = time
    loss = _training_loss({tag: len(values) for tag, values in by_tag.items()})
    points = [Point(step, text, time=time) for (step, text), time in sorted(by_tag.get(loss, {}).items())]
    # One of several losses keeps its own name too.
    if loss.lower() in _TRAINING_LOSSES:
        del by_tag[loss]
    last = {tag: dict(sorted((step, float(text)) for step, text in values)) for tag, values in by_tag.items()}
    metrics = {tag: Series(array("q", values), array("d", values.values())) for tag, values in last.items()}
    return Scalars(Points.of(points), metrics)


def _training_loss(counts: dict[str, int]) -> str:
    """The shortest tag is often a side loss, so the known ones come first."""
    known = next((tag for name in _TRAINING_LOSSES for tag in counts if tag.lower() == name), None)
    tags = [
        tag for tag in counts if re.search(_A_LOSS, tag) and not is_evaluation(tag) and not re.search(_NOT_LOSSES, tag)
    ]
    return known or min(tags, key=lambda tag: ("total" not in tag.lower(), -counts[tag], len(tag), tag), default="")


def _scalars(path: str) -> Iterator[tuple[str, int, str, float]]:
    """Each one's tag, step, digits and time."""
    with open(path, "rb") as file:
        while header := file.read(12):
            (size,) = struct.unpack("<Q", header[:8])
            if size > _RECORD_LIMIT_BYTES:
                file.seek(size + 4, os.SEEK_CUR)
                continue
            content = file.read(size + 4)
            event = dict(_fields(content[:size])) if len(content) == size + 4 else {}
            for _, entry in _fields(event.get(_SUMMARY, b"")):
                value = dict(_fields(entry))
                tensor = dict(_fields(value.get(_TENSOR, b"")))
                raw = value.get(_SIMPLE_VALUE) or tensor.get(_FLOAT) or tensor.get(_DOUBLE) or tensor.get(_CONTENT, b"")
                if len(raw) in (4, 8):
                    text = f"{struct.unpack('<f', raw)[0]:.9g}" if len(raw) == 4 else repr(struct.unpack("<d", raw)[0])
                    step, time = _varint(event.get(_STEP, b"\0"), 0)[0], struct.unpack("<d", event[_WALL_TIME])[0]
                    yield value[_TAG].decode(errors="replace"), step if step < 1 << 62 else 0, text, time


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
