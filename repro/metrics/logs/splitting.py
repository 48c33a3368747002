"""Telling which launch, or which job of a Hydra multirun, printed each part of a run's log."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from repro.metrics.logs.formats import plain_text
from repro.metrics.logs.reader import LogReader
from repro.probe.lines import key_of
from repro.record.model import Record


class Owner(NamedTuple):
    launch: int
    job: int | None = None


# For each owner, the checksums of the lines that each of its processes printed.
Printed = Mapping[Owner, Sequence[Sequence[int]]]


def read_log(record: Record, reader: LogReader, start: int = 0, end: int | None = None) -> LogReader:
    if record.has("log.txt"):
        with record.open("log.txt") as log:
            for data, time in record.log_pieces(log, start, end):
                reader.feed(data, time)
                if reader.is_full:
                    break
        reader.feed(b"\n")
    return reader


def by_offsets(record: Record) -> dict[Owner, LogReader]:
    """For launches that ran one after another."""
    starts = [0, *(launch["log_offset"] for launch in record.launches[1:])]
    ends = [*starts[1:], None]
    return {
        Owner(number): read_log(record, LogReader(), *span)
        for number, span in enumerate(zip(starts, ends, strict=True), 1)
    }


def by_checksums(record: Record, printed: Printed) -> dict[Owner, LogReader]:
    """Of each owner, the process that printed most of the log."""
    wanted = {key for processes in printed.values() for keys in processes for key in keys}
    lines = {key: (line, time) for line, time in _lines(record) if (key := key_of(line)) in wanted}
    readers = {}
    for owner, processes in printed.items():
        each = [_read([lines[key] for key in keys if key in lines]) for keys in processes]
        readers[owner] = max(each, key=lambda reader: len(reader.points()))
    return readers


def _read(lines: Sequence[tuple[str, float | None]]) -> LogReader:
    reader = LogReader()
    for line, time in lines:
        reader.feed_lines([line], time)
    return reader


def _lines(record: Record) -> Iterator[tuple[str, float | None]]:
    rest = b""
    with record.open("log.txt") as log:
        for data, time in record.log_pieces(log):
            *whole, rest = re.split(rb"[\r\n]", rest[-(1 << 16) :] + data)
            yield from ((plain_text(line), time) for line in whole)
    yield plain_text(rest), None
