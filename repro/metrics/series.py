"""A record's trainings as they are stored: an index, and one file of columns that are read when they are needed."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from repro.metrics.points import Column, Points, Series
from repro.record.files import write_whole
from repro.record.model import Damaged, Record

INDEX, COLUMNS = "series.json", "series.bin"


class Training(NamedTuple):
    points: Points
    metrics: Mapping[str, Series] = {}
    # Where its losses were read: "log", "events" or "probe".
    source: str = "log"
    # In a sweep: its launch, counted from 1, and its job of a Hydra multirun.
    launch: int | None = None
    job: int | None = None
    # The metrics that only the event files have.
    of_events: Sequence[str] = ()
    # What a limit kept out as the log was read.
    left_out: str = ""


def write_trainings(folder: Path, trainings: Sequence[Training], mode: int) -> None:
    columns: dict[int, tuple[Column, list[Any]]] = {}
    size = 0

    def placed(column: Column) -> list[Any]:
        """Metrics of the same lines share their steps."""
        nonlocal size
        if id(column) not in columns:
            columns[id(column)] = column, [column.typecode, size, len(column)]
            size += len(column) * column.itemsize
        return columns[id(column)][1]

    index = [
        {
            **{name: getattr(training, name) for name in ("source", "launch", "job", "of_events")},
            "loss": {name: placed(column) for name, column in training.points.as_columns().items()},
            "metrics": {name: [*map(placed, series)] for name, series in training.metrics.items()},
        }
        for training in trainings
    ]
    write_whole(folder / COLUMNS, [column for column, _ in columns.values()], mode)
    write_whole(folder / INDEX, [json.dumps({"trainings": index}).encode()], mode)


def read_trainings(record: Record) -> list[Training]:
    try:
        return [
            Training(
                Points(_Columns(record, one["loss"]), range(one["loss"]["step"][2])),
                _Metrics(record, dict(one["metrics"])),
                str(one["source"]),
                one["launch"],
                one["job"],
                [str(name) for name in one.get("of_events", ())],
            )
            for one in record.document(INDEX)["trainings"]
        ]
    except (LookupError, TypeError, ValueError):
        raise Damaged(record.folder, f"{INDEX} has the wrong shape") from None


def _column(record: Record, place: Any) -> Column:
    try:
        typecode, offset, count = place
        column = array(typecode)
        with record.open(COLUMNS) as file:
            file.seek(offset)
            while len(column) < count:
                column.fromfile(file, min(count - len(column), 1 << 17))
    except (TypeError, ValueError, OverflowError):
        raise Damaged(record.folder, f"{INDEX} has the wrong shape") from None
    return column


class _Lazy(Mapping[str, Any]):
    def __init__(self, record: Record, places: Mapping[str, Any]) -> None:
        self._record, self._places = record, places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, name: object) -> bool:
        return name in self._places


class _Columns(_Lazy):
    def __init__(self, record: Record, places: Mapping[str, Any]) -> None:
        super().__init__(record, places)
        self._read: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            self._read[name] = _column(self._record, self._places[name])
        return self._read[name]


class _Metrics(_Lazy):
    def __getitem__(self, name: str) -> Series:
        return Series(*(_column(self._record, place) for place in self._places[name]))
