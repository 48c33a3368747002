"""A metric as a line in the terminal."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from repro.metrics.points import Series

_COLUMNS, _ROWS, _TICKS = 64, 13, 4
# A Braille character has two columns of four dots.
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
_WIDTH, _HEIGHT = 2 * _COLUMNS, 4 * _ROWS


def plot(series: Series, is_ascii: bool = False) -> list[str]:
    marks = list(_marks(series))
    if len(marks) < 2:
        return []
    low, high = (extreme(value for _, value in marks) for extreme in (min, max))
    # Halves, since the difference of two large values may not be finite.
    span = (high / 2 - low / 2) or 1
    dots = [(x, round((high / 2 - value / 2) / span * (_HEIGHT - 1))) for x, value in marks]
    cells = [[0] * _COLUMNS for _ in range(_ROWS)]
    for x, y in (dot for start, end in pairwise(dots) for dot in _between(start, end)):
        cells[y // 4][x // 2] |= _DOTS[x % 2][y % 4]
    labels = {
        row: f"{high - span * (2 * row / (_ROWS - 1)):.4g}" for row in range(0, _ROWS, 3) if high > low or not row
    }
    labels |= {_ROWS - 1: f"{low:.4g}"} if high > low else {}
    tick, upright, corner, level, under = "+|+-+" if is_ascii else "┤│└─┬"
    drawn = ("".join(_shape(cell, is_ascii) for cell in row).rstrip() for row in cells)
    lines = [f"{labels.get(row, ''):>10} {tick if row in labels else upright}{text}" for row, text in enumerate(drawn)]
    places = [round(number * (_COLUMNS - 1) / _TICKS) for number in range(_TICKS + 1)]
    axis = "".join(under if column in places else level for column in range(_COLUMNS))
    return [*lines, f"{'':>11}{corner}{axis}", _step_labels(series, places)]


def _shape(cell: int, is_ascii: bool) -> str:
    return " " if not cell else "*" if is_ascii else chr(0x2800 + cell)


def _step_labels(series: Series, places: list[int]) -> str:
    first, last, line, shown = series.steps[0], series.steps[-1], "", set()
    for number, place in enumerate(places):
        if (label := str(round(first + (last - first) * number / _TICKS))) not in shown:
            shown.add(label)
            line = f"{line:<{12 + place - len(label) // 2}}{label}"
    return f"{line}  step"


def _marks(series: Series) -> Iterator[tuple[int, float]]:
    """In each column of dots its first, lowest, highest and last value, so that a spike shows."""
    steps, values = series
    first, span = (steps[0], steps[-1] - steps[0]) if steps else (0, 0)
    edges = [bisect_left(steps, first + span * (x - 0.5) / (_WIDTH - 1)) for x in range(_WIDTH)] if span else []
    for x, (start, end) in enumerate(pairwise([*edges, len(steps)])):
        if finite := list(filter(math.isfinite, values[start:end])):
            yield from ((x, value) for value in dict.fromkeys((finite[0], min(finite), max(finite), finite[-1])))


def _between(start: tuple[int, int], end: tuple[int, int]) -> Iterator[tuple[int, int]]:
    count = max(abs(end[0] - start[0]), abs(end[1] - start[1]), 1)
    for number in range(count + 1):
        yield (
            round(start[0] + (end[0] - start[0]) * number / count),
            round(start[1] + (end[1] - start[1]) * number / count),
        )
