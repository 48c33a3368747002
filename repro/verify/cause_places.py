"""Where a trainer takes a seed that varies, by the probe's notes of two short runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from repro.record.model import Record
from repro.record.probe_report import Draw, Seeding


class Found(NamedTuple):
    # One of the GENERATORS, "hash", "threads" or "kernel".
    source: str
    line: str | None = None
    # How that line seeds it: with a number that "varies", from the "system", or not at all.
    seed: str = ""
    # In a worker or for each sample, where one fixed seed would give the same numbers each time.
    is_repeated: bool = False
    is_a_loaders: bool = False
    # Where further generators are made with no seed. The runs do not tell which one matters.
    others: tuple[str, ...] = ()


def reseeded(a: Record, b: Record) -> list[str]:
    """The generators that get another seed in each run. A worker's seeds may only follow from those of its rank."""
    calls = list(_varying_seeds(a, b))
    return [call.generator for call in [one for one in calls if not one.worker] or calls]


def _varying_seeds(a: Record, b: Record) -> Iterator[Seeding]:
    theirs = _calls(b)
    for place, calls in _calls(a).items():
        pairs = zip(calls, theirs.get(place, ()), strict=False)
        yield from (x for x, y in pairs if x.given != y.given)


def _calls(record: Record) -> dict[str, list[Seeding]]:
    """By process and line, since workers write in any order."""
    calls: dict[str, list[Seeding]] = {}
    for call in record.probe.seeds:
        calls.setdefault(_place(call), []).append(call)
    return calls


def _place(call: Seeding) -> str:
    return repr((call.rank, call.worker, call.generator, call.line))


def located(source: str, pinned: Record, varied: Record, is_seeded: bool) -> Found:
    """The runs differ in the seed of `source`. With `is_seeded`, that replaced the trainer's own."""
    if is_seeded:
        call = next((one for one in _varying_seeds(pinned, varied) if one.generator == source), None)
        return _at(call, "varies", pinned) if call else Found(source, seed="varies")
    if source == "generator":
        line, *others = pinned.probe.generators or [""]
        return Found(source, line or None, is_repeated=line in pinned.probe.repeated_generators, others=tuple(others))
    unseeded = (one for one in pinned.probe.seeds if one.generator == source and one.given is None)
    if call := next(unseeded, None):
        return _at(call, "system", pinned)
    return Found(source, next(_draws_that_differ(source, pinned, varied), None))


def _at(call: Seeding, seed: str, record: Record) -> Found:
    is_repeated = bool(call.worker) or len(_calls(record)[_place(call)]) > 1
    return Found(call.generator, call.line, seed, is_repeated, call.owner == "loader")


def _draws_that_differ(source: str, pinned: Record, varied: Record) -> Iterator[str]:
    """Where the generator's states part for good. A draw before the trainer's own seed does no harm."""
    pairs = list(zip(_draws(source, pinned), _draws(source, varied), strict=False))
    last_equal = max((index for index, (x, y) in enumerate(pairs) if x.state == y.state), default=-1)
    yield from (x.line for x, _ in pairs[last_equal + 1 :] if not x.is_an_import)


def _draws(source: str, record: Record) -> Iterator[Draw]:
    draws = record.probe.draws
    return (one for one in draws if one.generator.replace("paddle", "torch") == source and not one.rank)
