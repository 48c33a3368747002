"""Giving a log's losses their steps, where ranks repeat a step, a count starts again, or a bar is redrawn."""

from __future__ import annotations

import math
import operator
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from repro.metrics.logs.formats import Format, Priority
from repro.metrics.points import FIGURES, Column, Points, text_columns

FIELDS = ("line", "rank", "epoch", "step", "total", "loss", *FIGURES)


class _Place(NamedTuple):
    # How often the count has started again, the log's epoch or -1, and its count.
    lap: int
    epoch: int
    count: int  # type: ignore[assignment]

    def label(self) -> str:
        return (
            f"epoch {self.epoch}, batch {self.count}"
            if self.epoch >= 0
            else f"batch {self.count} of pass {self.lap + 1}"
        )


class Readings:
    """The lines of one format, each as a row of FIELDS with NaN for those that it lacks."""

    def __init__(self, row: Format) -> None:
        self.format = row
        self._rows, self._letters, self._ends = array("d"), array("B"), array("q")

    def __len__(self) -> int:
        return len(self._ends)

    def add(self, row: Iterable[float], loss: str, units: Sequence[tuple[int, float]]) -> None:
        self._rows.extend(row)
        for place, unit in units:
            self._rows[place] *= unit
        self._letters.frombytes(loss.encode())
        self._ends.append(len(self._letters))

    def _field(self, name: str) -> Column:
        return self._rows[FIELDS.index(name) :: len(FIELDS)]

    def _has(self, name: str) -> bool:
        return not all(map(math.isnan, self._field(name)))

    def losses_from(self, first: int) -> Sequence[float]:
        return self._rows[first * len(FIELDS) + FIELDS.index("loss") :: len(FIELDS)]

    def has_step_numbers(self) -> bool:
        return self._has("step")

    def points(self) -> Points:
        """Of the lowest rank, where the log names ranks."""
        columns = {name: self._field(name) for name in FIGURES if self._has(name)}
        columns |= {"line": self._field("line"), "value": self._field("loss")}
        columns |= {"loss": self._letters, "loss ends": self._ends} if self._letters else {}
        rows: Sequence[int] = range(len(self))
        if self._has("rank"):
            ranks = array("d", (0 if math.isnan(rank) else rank for rank in self._field("rank")))
            lowest = min(ranks)
            rows = array("q", (row for row in rows if ranks[row] == lowest))
        steps = self._field("step")
        counts = array("q", (_whole(steps[row], position) for position, row in enumerate(rows, 1)))
        if self.format.priority is not Priority.BAR and all(map(operator.lt, counts, islice(counts, 1, None))):
            return Points(columns, rows, counts)
        return self._regrouped(columns, rows, counts)

    def _regrouped(self, columns: dict[str, Column], rows: Sequence[int], counts: Sequence[int]) -> Points:
        places = zip(self._places(rows, counts), rows, strict=True)
        if self.format.priority is Priority.BAR:
            by_place = _last_drawn(list(places))
        else:
            # Ranks print one step in any order, so a step's losses are sorted, and each is kept once.
            losses: dict[_Place, dict[str, int]] = {}
            for (place, row), text in zip(places, Points(columns, rows).texts("loss"), strict=True):
                losses.setdefault(place, {}).setdefault(text, row)
            by_place = {place: [own[text] for text in sorted(own)] for place, own in losses.items()}
        rises = len({place.count for place in by_place}) == len(by_place) and not any(one.lap for one in by_place)
        ordered = sorted(by_place, key=lambda place: place.count) if rises else list(by_place)
        numbers = [place.count for place in ordered] if rises else self._across_epochs(ordered, by_place)
        kept = array("q", (row for place in ordered for row in by_place[place]))
        steps = array("q", (number for place, number in zip(ordered, numbers, strict=True) for _ in by_place[place]))
        if not rises:
            labels = {row: place.label() for place in ordered for row in by_place[place]}
            columns = {**columns, **text_columns("label", (labels.get(row, "") for row in range(len(self))))}
        return Points(columns, kept, steps)

    def _places(self, rows: Sequence[int], counts: Sequence[int]) -> Iterator[_Place]:
        epochs, lap, previous = self._field("epoch"), 0, 0
        is_a_bar = self.format.priority is Priority.BAR
        for row, count in zip(rows, counts, strict=True):
            # The count starts again, as in a new epoch. A rank that lags is only a step behind.
            lap += count < previous if is_a_bar else count <= counts[0] and count < previous - 1
            yield _Place(lap, _whole(epochs[row], -1), count)
            previous = count

    def _across_epochs(self, places: list[_Place], rows: dict[_Place, list[int]]) -> list[int]:
        """By position, unless each line says how many steps its epoch has."""
        totals, before = self._field("total"), 0
        numbers: list[int] = []
        for _, group in groupby(places, lambda place: place[:2]):
            own = list(group)
            total = _whole(totals[rows[own[0]][0]], 0)
            if total < own[-1].count or any(a.count > b.count for a, b in pairwise(own)):
                return list(range(1, len(places) + 1))
            numbers += (before + place.count for place in own)
            before += total
        return numbers


def _whole(number: float, default: int) -> int:
    return int(number) if abs(number) < 1e15 else default


def _last_drawn(draws: list[tuple[_Place, int]]) -> dict[_Place, list[int]]:
    """One draw for each count. Where a loss is set before the count moves on, it is the first with that count."""
    is_set_before = bool(draws) and draws[0][0].count == 0
    kept: dict[_Place, list[int]] = {}
    for place, row in draws:
        if place.count and not (is_set_before and place in kept):
            kept[place] = [row]
    return kept
