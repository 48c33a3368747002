"""A record's metrics: from its own file, its log, or the trainer's event files."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from repro.launch.job import Job
from repro.launch.paths import outputs
from repro.record.global_steps import by_global_step
from repro.record.metrics import LossReader, Point
from repro.record.model import Damaged, Record, Run
from repro.record.probed import points_in

# A longer log is read when its metrics are asked for, so that the job's end is not delayed.
READ_AT_THE_END_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 18


def at_the_end(record: Record, jobs: Sequence[Job]) -> tuple[list[Point], bool, str]:
    """And whether those are all, rather than the last few; and their source."""
    if record.has("log.txt") and os.path.getsize(f"{record.folder}/log.txt") > READ_AT_THE_END_BYTES:
        reader = LossReader()
        reader.feed(record.log_tail(1 << 16)[1] + b"\n")
        if reader.points() or not points_in(record):
            return reader.points(), False, "log"
    if points := from_log(record):
        return points, True, "log"
    if points := from_event_files(jobs, record.summary["started"]):
        return points, True, "events"
    points = points_in(record)
    return points, True, "probe" if points else "log"


def source_of(record: Record) -> str:
    return str(record.summary.get("curve_from") or "log")


def from_event_files(jobs: Sequence[Job], since: float) -> list[Point]:
    from repro.record import tensorboard

    named = [job.resolve(setting.value) for job in jobs for setting in outputs(job)]
    workdirs = [job.cwd for job in jobs if job.looks_like_training] or [job.cwd for job in jobs]
    # A file's time comes from a coarser clock.
    return tensorboard.read_losses(tensorboard.event_files(dict.fromkeys([*named, *workdirs]), since - 0.1), since)


def from_log(record: Record, pattern: str | None = None) -> list[Point]:
    reader = LossReader(pattern)
    if record.has("log.txt"):
        with record.open("log.txt") as log:
            position, time = 0, None
            for end, next_time in _arrivals(record):
                while position < end and not reader.is_full and (data := log.read(min(end - position, _CHUNK_BYTES))):
                    reader.feed(data, time)
                    position += len(data)
                time = next_time
        reader.feed(b"\n", time)
    return by_global_step(reader.points(), record, reader.has_step_numbers())


def _arrivals(record: Record) -> Iterator[tuple[int, float | None]]:
    if record.has("log.times"):
        with record.open("log.times") as file, suppress(ValueError):
            yield from ((int(offset), float(time)) for offset, time in map(bytes.split, file))
    yield 1 << 62, None


def arrival_of(record: Record, offset: int) -> float:
    return max(
        (time for start, time in _arrivals(record) if time and start <= offset), default=record.summary["started"]
    )


def as_lines(points: Sequence[Point]) -> str:
    rows = ({name: value for name, value in point._asdict().items() if value not in (None, "")} for point in points)
    return "".join(json.dumps(row) + "\n" for row in rows)


def points_of(run: Run, pattern: str | None = None) -> list[Point]:
    """Of the first node that has any. Megatron's last rank prints them."""
    return next(filter(None, (_points(node, pattern) for node in run.nodes)), [])


def _points(record: Record, pattern: str | None) -> list[Point]:
    if pattern or not record.has("metrics.jsonl"):
        return from_log(record, pattern)
    try:
        with record.open("metrics.jsonl") as file:
            return [_point(json.loads(line)) for line in file if line.strip()]
    except (ValueError, TypeError, KeyError):
        raise Damaged(record.folder, "metrics.jsonl has a broken line") from None


def _point(row: dict[str, Any]) -> Point:
    # The loss stays text, but must be a number.
    float(row["loss"])
    figures = {name: float(row[name]) for name in ("lr", "grad_norm", "seconds", "time") if name in row}
    return Point(int(row["step"]), str(row["loss"]), str(row.get("label", "")), **figures)
