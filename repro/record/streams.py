"""The one reader of the probe's streams."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from repro.errors import ReproError
from repro.probe.schema import FORMAT, Line, Model, Other, Update
from repro.record.decoding import WrongShape, decoded
from repro.record.model import Damaged, Record, Run
from repro.record.probe_report import Stream
from repro.record.steps import Change, Step

_TAIL_BYTES = 1 << 18


class Rank(NamedTuple):
    """A stream, with the record of its node."""

    record: Record
    stream: Stream

    def steps(self) -> Iterator[Step]:
        return steps_in(self.record, self.stream)

    def lines(self) -> Iterator[Line]:
        return _lines_in(self.record, self.stream)

    def last_updates(self) -> list[Update]:
        """Return those at the end of the stream, without reading the rest."""
        return [line.update for line in _lines_in(self.record, self.stream, _TAIL_BYTES) if line.update]


def streams_of(record: Record) -> list[Stream]:
    return sorted(record.probe.streams, key=lambda stream: (stream.launch, stream.rank))


def ranks_of(run: Run, launch: int | None = None) -> list[Rank]:
    """Return those of all nodes, by launch and rank."""
    ranks = (Rank(node, stream) for node in run.nodes for stream in streams_of(node))
    own = (rank for rank in ranks if launch in (None, rank.stream.launch))
    return sorted(own, key=lambda rank: (rank.stream.launch, rank.stream.rank))


def main_stream(record: Record) -> Stream | None:
    """Return the first rank of the launch that trained longest."""
    return max(streams_of(record), key=lambda stream: stream.steps, default=None)


def step_count_of(record: Record, launch: int | None = None) -> int:
    """Return the steps that each rank of a launch has finished; by default, of the launch that trained longest."""
    if launch is None and (main := main_stream(record)):
        return main.steps
    return min((stream.steps for stream in record.probe.streams if stream.launch == launch), default=0)


def has_fingerprints(record: Record) -> bool:
    """They end early where the probe has switched itself off."""
    return record.probe.is_full and bool(record.probe.streams)


def parsed(line: bytes) -> dict[str, Any] | None:
    """The last line of a killed process is cut short."""
    with suppress(ValueError, RecursionError):
        event = json.loads(line)
        return event if isinstance(event, dict) else None
    return None


def _lines_in(record: Record, stream: Stream, last_bytes: int | None = None) -> Iterator[Line]:
    if stream.format > FORMAT:
        raise ReproError(f"{record.id} has a stream of format {stream.format}; upgrade repro to read it", 2)
    with record.open(stream.file) as file:
        if last_bytes and file.seek(max(0, file.seek(0, os.SEEK_END) - last_bytes)):
            file.readline()
        documents: Iterable[Mapping[str, Any]] = filter(None, map(parsed, file))
        if stream.format < FORMAT:
            from repro.record.upgrade import upgraded_stream

            documents = upgraded_stream(documents)
        try:
            yield from (decoded(Line, document) for document in documents)
        except WrongShape as error:
            raise Damaged(record.folder, f"{stream.file} has a line of the wrong shape: {error}") from None


def steps_in(record: Record, stream: Stream) -> Iterator[Step]:
    models: dict[int, Model] = {}
    settings: dict[int, Sequence[Mapping[str, float]]] = {}
    others: Sequence[Other] = ()
    step: Step | None = None
    for line in _lines_in(record, stream):
        if line.model:
            models[line.model.number] = line.model
        if line.others is not None:
            others = line.others
        if not (update := line.update):
            continue
        change = Change(update)
        if state := update.state:
            if state.model not in models:
                raise Damaged(record.folder, f"{stream.file} does not name the tensors of step {update.step}")
            if state.settings is not None:
                settings[state.model] = state.settings
            change = Change(update, models[state.model], settings.get(state.model, ()))
        if step and step.number == update.step:
            step.changes.append(change)  # type: ignore[attr-defined]
            continue
        if step:
            yield step
        step = Step([change], others)
    if step:
        yield step
