"""A training's losses and its other metrics, held in columns so that a million steps take little time and memory."""

from __future__ import annotations

import math
import operator
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, compress, islice, repeat
from typing import Any, NamedTuple, overload

# Of each log: the lines with a loss, and the values of all other metrics.
MOST_POINTS, MOST_VALUES = 5_000_000, 20_000_000
FIGURES = ("lr", "grad_norm", "seconds", "time")
EVALUATION_WORD = (
    r"(?i)(?<![a-z])(val|valid|validate|validation|validating|eval|evaluation|evaluating|test|dev)(?![a-z])"
)
_SAMPLED_FOR_DIGITS = 2000
Column = Any


class Point(NamedTuple):
    # Of the whole training, as far as that is known; else by position.
    step: int
    # As it was printed, which keeps its digits.
    loss: str
    # How the log itself names the step.
    label: str = ""
    lr: float | None = None
    grad_norm: float | None = None
    # The step's duration by the log, and when its line arrived.
    seconds: float | None = None
    time: float | None = None

    @property
    def value(self) -> float:
        return float(self.loss)


class Series(NamedTuple):
    """One metric."""

    steps: Sequence[int]
    values: Sequence[float]


def is_evaluation(name: str) -> bool:
    return bool(re.search(EVALUATION_WORD, name))


def text_columns(name: str, texts: Iterable[str]) -> dict[str, Column]:
    letters, ends = array("B"), array("q")
    for text in texts:
        letters.frombytes(text.encode("ascii", "replace"))
        ends.append(len(letters))
    return {name: letters, f"{name} ends": ends} if letters else {}


class Points(Sequence[Point]):
    """In the order of their steps. A column of figures has NaN where a point has none."""

    def __init__(self, columns: Mapping[str, Column], rows: Sequence[int] | None = None, steps: Column = None) -> None:
        """`rows` selects from the columns, and `steps` replaces the selected ones' own."""
        self._columns, self._steps = columns, steps
        self._rows = range(len(columns["value"])) if rows is None else rows

    @classmethod
    def of(cls, points: Sequence[Point]) -> Points:
        if isinstance(points, Points):
            return points
        columns = {"step": array("q", (one.step for one in points)), "value": array("d", (one.value for one in points))}
        for name in FIGURES:
            figures = [getattr(one, name) for one in points]
            if any(figure is not None for figure in figures):
                columns[name] = array("d", (math.nan if figure is None else figure for figure in figures))
        texts = (text_columns(name, map(operator.attrgetter(name), points)) for name in ("loss", "label"))
        return cls({**columns, **next(texts), **next(texts)})

    def column(self, name: str) -> Column:
        """None where no point has it."""
        if name not in self._columns:
            return None
        whole, rows = self._columns[name], self._rows
        if isinstance(rows, range) and rows.step == 1:
            return whole if len(rows) == len(whole) else whole[rows.start : rows.stop]
        return array(whole.typecode, map(whole.__getitem__, rows))

    @cached_property
    def steps(self) -> Column:
        return self.column("step") if self._steps is None else self._steps

    @cached_property
    def values(self) -> Column:
        return self.column("value")

    def as_columns(self) -> dict[str, Column]:
        figures = {name: column for name in FIGURES if (column := self.column(name))}
        texts = {name: self._columns[name] for name in self._columns if name.startswith(("loss", "label"))}
        if self._rows != range(len(self._columns["value"])):
            texts = {**text_columns("loss", self.texts("loss")), **text_columns("label", self.texts("label"))}
        return {"step": self.steps, "value": self.values, **figures, **texts}

    def loaded(self) -> Points:
        """A copy that needs its record no longer."""
        return Points(self.as_columns())

    def texts(self, name: str) -> Iterator[str]:
        if name not in self._columns:
            return repeat("", len(self))
        letters, ends = str(self._columns[name], "ascii", "replace"), self._columns[f"{name} ends"]
        starts = array("q", [0]) + ends
        places = map(slice, map(starts.__getitem__, self._rows), map(ends.__getitem__, self._rows))
        return map(letters.__getitem__, places)

    def _text(self, name: str, row: int) -> str:
        if name not in self._columns:
            return ""
        ends = self._columns[f"{name} ends"]
        return str(self._columns[name][ends[row - 1] if row else 0 : ends[row]], "ascii", "replace")

    def renumbered(self, steps: Iterable[int]) -> Points:
        return Points(self._columns, self._rows, array("q", steps))

    def shifted(self, count: int) -> Points:
        return self.renumbered(step + count for step in self.steps) if count else self

    def where(self, are_kept: Iterable[object]) -> Points:
        places = array("q", compress(range(len(self)), are_kept))
        rows, steps = (array("q", map(whole.__getitem__, places)) for whole in (self._rows, self.steps))
        return Points(self._columns, rows, steps)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Point: ...
    @overload
    def __getitem__(self, index: slice) -> Points: ...
    def __getitem__(self, index: int | slice) -> Point | Points:
        if isinstance(index, slice):
            return Points(self._columns, self._rows[index], self.steps[index])
        row = self._rows[index]
        given = (self._columns[name][row] if name in self._columns else math.nan for name in FIGURES)
        figures = [figure if math.isfinite(figure) else None for figure in given]
        return Point(self.steps[index], self._text("loss", row), self._text("label", row), *figures)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(operator.eq, self, other))


def _new_steps(points: Sequence[Point]) -> Iterator[bool]:
    """For each point after the first."""
    steps = Points.of(points).steps
    return map(operator.ne, steps, islice(steps, 1, None))


def first_steps(points: Sequence[Point], count: int | None) -> Points:
    own = Points.of(points)
    if count is None or count >= len(own):
        return own
    numbers = accumulate(_new_steps(own), initial=0)
    return own[: next((index for index, number in enumerate(numbers) if number >= count), len(own))]


def step_count(points: Sequence[Point]) -> int:
    return 1 + sum(_new_steps(points)) if points else 0


def digits_shown(points: Sequence[Point]) -> int:
    """The most significant digits of any loss. Python drops zeros at the end of the others."""
    sampled = Points.of(points)[:: 1 + len(points) // _SAMPLED_FOR_DIGITS]
    return max((len(re.sub(r"[eE].*|\D", "", text).lstrip("0")) for text in sampled.texts("loss")), default=0)
