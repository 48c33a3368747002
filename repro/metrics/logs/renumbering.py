"""Numbering a run's losses by the steps of the whole training, also where it resumed or its log has no numbers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from repro.compat.numbers import as_number
from repro.launch.roles import Role, role_of, words_of
from repro.metrics.logs.reader import LogReader
from repro.metrics.points import Points, step_count
from repro.record.model import Record
from repro.record.run_settings import settings_of
from repro.record.streams import main_stream

_OFF = ("", "none", "null", "false", "0", "no")
_INTERVALS = {"steps", "interval", "every", "freq", "frequency"}


def resumed_from(record: Record) -> list[str]:
    """The values of the settings that ask it to resume."""
    asking = {name: value for name, value in settings_of(record).items() if value.lower() not in _OFF}
    return [value for name, value in asking.items() if role_of(name) is Role.RESUME or name.endswith("ckpt_path")]


def earlier_steps(record: Record) -> int:
    """By its optimizer's own count, else by the name of its checkpoint."""
    if (stream := main_stream(record)) and stream.earlier_steps:
        return stream.earlier_steps
    names = (os.path.basename(value.rstrip("/")) for value in resumed_from(record))
    found = (re.search(r"(?i)(?:step|iter|iteration|checkpoint)s?[-_=]?([0-9]{1,12})", name) for name in names)
    return next((int(match[1]) for match in found if match), 0)


class Stretch(NamedTuple):
    """The steps that one start of a trainer had behind it, and those that it took."""

    earlier: int
    taken: int | None
    # Whether `earlier` was observed, and not read from a name.
    is_counted: bool


def by_global_step(reader: LogReader, record: Record, stretch: Stretch | None = None) -> Points:
    """A log by epoch keeps its own numbers."""
    points, are_numbered = reader.points(), reader.has_step_numbers()
    if not points or points[0].label or reader.counts_epochs():
        return points
    stream = main_stream(record)
    is_counted = bool(stream and stream.earlier_steps)
    if are_numbered and not (stretch or is_counted):
        return points
    stretch = stretch or Stretch(earlier_steps(record), stream.steps if stream else None, is_counted)
    if are_numbered:
        # A count that starts again with each run.
        return points.shifted(stretch.earlier) if points[0].step < stretch.earlier and stretch.is_counted else points
    steps = next(_numberings(points, record, stretch), None)
    return points.renumbered(steps) if steps else points


def _numberings(points: Points, record: Record, stretch: Stretch) -> Iterator[Sequence[int]]:
    """Those with one loss after every so many steps that fit the number of losses."""
    count, earlier, taken = len(points), stretch.earlier, stretch.taken
    stated = [as_number(value) for name, value in settings_of(record).items() if _is_an_interval(name)]
    if step_count(points) != count:
        return
    for interval in filter(None, [*stated, taken // count if taken else 1, taken and -(-taken // count)]):
        first = (earlier // interval + 1) * interval
        steps = range(first, earlier + taken + 1 if taken else first + count * interval, interval)
        # Also the very first step may be logged; and a kill may have come between the last step and its line.
        is_last_due = bool(taken) and (earlier + (taken or 0)) % interval == 0
        forms = (steps, [1, *steps] * (first > 1 and not earlier), steps[:-1] if is_last_due else ())
        yield from (one for one in forms if len(one) == count)


def _is_an_interval(name: str) -> bool:
    words = words_of(name.rpartition(".")[2])
    return words[:1] in (("log",), ("logging",), ("print",)) and words[-1] in _INTERVALS
