"""Faults of the training data: too-few-rows and wrong-columns; and nothing-to-train, which may need its rows."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from repro.check.findings import Finding, found
from repro.check.trainer import ask
from repro.launch.job import Job
from repro.messages import counted

# Enough to show that a batch fits, without reading all of a large file.
_READ_BYTES = 64 << 20


class Shape(NamedTuple):
    path: str
    # None where there are too many to count.
    rows: int | None
    columns: list[str]
    failure: str | None = None


def _shapes(job: Job, name: str) -> list[Shape]:
    """Of all the files of that setting, or none where one cannot be judged."""
    setting = job.settings.find(name)
    paths = [job.resolve(item) for item in setting.items] if setting else []
    if not paths or not all(os.path.isfile(path) and os.access(path, os.R_OK) for path in paths):
        return []
    if all(path.endswith(".jsonl") for path in paths):
        return list(map(_json_lines, paths))
    shapes = ask(job, "parquet_shape", paths) if all(path.endswith(".parquet") for path in paths) else None
    return [Shape(path, **{"rows": None, "columns": [], **shapes[path]}) for path in paths] if shapes else []


def _json_lines(path: str) -> Shape:
    with open(path, "rb") as file:
        content = file.read(_READ_BYTES)
    lines = [line for line in content.split(b"\n") if line.strip()]
    rows = len(lines) if len(content) < _READ_BYTES else None
    try:
        return Shape(path, rows, list(json.loads(lines[0])) if lines else [])
    except (ValueError, TypeError, RecursionError):
        return Shape(path, rows, [], "its first line is not a JSON object" if rows else None)


def _row_count(shapes: list[Shape]) -> int | None:
    counts = [shape.rows for shape in shapes if shape.rows is not None]
    return sum(counts) if counts and len(counts) == len(shapes) else None


def data_faults(job: Job) -> Iterator[Finding]:
    seen: set[str] = set()
    for table in job.family.tables(job):
        setting, shapes, is_sure = job.settings.find(table.setting), _shapes(job, table.setting), job.is_recognised
        for shape in (shape for shape in shapes if shape.path not in seen):
            seen.add(shape.path)
            if shape.failure:
                message = f"{shape.path} cannot be read: {shape.failure}"
                yield found("wrong-columns", message, setting, is_sure=is_sure, fix="write it again")
            elif shape.columns and (lacking := [key for key in table.columns if key not in shape.columns]):
                message = f"{shape.path} has no column {lacking[0]}, only {', '.join(map(str, shape.columns[:20]))}"
                yield found("wrong-columns", message, setting, is_sure=is_sure)
        if setting and (rows := _row_count(shapes)) is not None and rows < table.least_rows:
            message = f"{setting.name} has {counted(rows, 'row')}, and {table.taken_by}"
            is_sure = is_sure and (table.is_fatal or not rows)
            yield found("too-few-rows", message, setting, is_sure=is_sure, consequence=table.consequence)


def nothing_to_train(job: Job) -> Iterator[Finding]:
    for fault in job.family.finished(job, lambda name: _row_count(_shapes(job, name))):
        yield found("nothing-to-train", fault.message, fault.about, is_sure=job.is_recognised, fix=fault.fix)
