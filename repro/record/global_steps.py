"""Numbering a run's losses by the steps of the whole training, also where it resumed or its log has no numbers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from repro.compat.numbers import as_number
from repro.launch.job import job_of
from repro.launch.roles import Role, role_of, words_of
from repro.record.metrics import Point, step_count
from repro.record.model import Record
from repro.record.probed import main_stream

_OFF = ("", "none", "null", "false", "0", "no")
_INTERVALS = {"steps", "interval", "every", "freq", "frequency"}


def settings_of(record: Record) -> dict[str, str]:
    """As they were typed, and then as the trainer's parser had them."""
    jobs = (job_of(launch, {}) for launch in record.plan.launches[-1:])
    typed = {one.name: one.value or "true" for job in jobs for one in job.settings if one.origin in ("flag", "key")}
    parsed: Mapping[str, str] = next(reversed(record.probe.get("settings", {}).values()), {})
    return {**typed, **parsed}


def resumed_from(record: Record) -> list[str]:
    """The values of the settings that ask it to resume."""
    asking = {name: value for name, value in settings_of(record).items() if value.lower() not in _OFF}
    return [value for name, value in asking.items() if role_of(name) is Role.RESUME or name.endswith("ckpt_path")]


def earlier_steps(record: Record) -> int:
    """By its optimizer's own count, else by the name of its checkpoint."""
    if counted := (main_stream(record) or {}).get("earlier_steps"):
        return int(counted)
    names = (os.path.basename(value.rstrip("/")) for value in resumed_from(record))
    found = (re.search(r"(?i)(?:step|iter|iteration|checkpoint)s?[-_=]?([0-9]{1,12})", name) for name in names)
    return next((int(match[1]) for match in found if match), 0)


def by_global_step(points: list[Point], record: Record, are_numbered: bool) -> list[Point]:
    """`are_numbered` is whether the log gave the points their steps."""
    if not points or points[0].label:
        return points
    earlier = earlier_steps(record)
    if are_numbered:
        # A count that starts again with each run. The name of a checkpoint is not enough to tell.
        is_own_count = points[0].step < earlier and (main_stream(record) or {}).get("earlier_steps")
        return [point._replace(step=point.step + earlier) for point in points] if is_own_count else points
    steps = next(_numberings(points, record, earlier), None)
    return [point._replace(step=step) for point, step in zip(points, steps, strict=True)] if steps else points


def _numberings(points: Sequence[Point], record: Record, earlier: int) -> Iterator[Sequence[int]]:
    """Those with one loss after every so many steps that fit the number of losses."""
    count, taken = len(points), (main_stream(record) or {}).get("steps")
    stated = [as_number(value) for name, value in settings_of(record).items() if _is_an_interval(name)]
    if step_count(points) != count:
        return
    for interval in filter(None, [*stated, taken // count if taken else 1, taken and -(-taken // count)]):
        first = (earlier // interval + 1) * interval
        steps = range(first, earlier + taken + 1 if taken else first + count * interval, interval)
        # Also the very first step may be logged.
        yield from (one for one in (steps, [1, *steps] * (first > 1 and not earlier)) if len(one) == count)


def _is_an_interval(name: str) -> bool:
    words = words_of(name.rpartition(".")[2])
    return words[:1] in (("log",), ("logging",), ("print",)) and words[-1] in _INTERVALS
