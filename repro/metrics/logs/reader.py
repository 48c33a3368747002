"""Reading the metrics from a trainer's log.

Lines that differ only in their numbers mean the same, so the formats are tried once for each such layout.
"""

from __future__ import annotations

import math
import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from repro.masking.value_shapes import may_hold_a_loss
from repro.metrics.logs import formats as log_formats
from repro.metrics.logs.formats import LINE_LIMIT_BYTES, Format, Meaning, Priority, Span, plain_text
from repro.metrics.logs.numbering import FIELDS, Readings
from repro.metrics.points import MOST_POINTS, MOST_VALUES, Points, Series, is_evaluation

_TOKEN = re.compile(
    r"(?<![\w.])((?:[-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?|-?(?:nan|inf|NaN)(?![a-zA-Z])))"
)
_MOST_LAYOUT_BYTES, _LEAST_OF_A_LAYOUT, MOST_METRICS = 10 << 20, 500, 5000
# Three more numbers follow a line's own.
_LINE, _TIME, _NONE = -3, -2, -1
Getter = Callable[[list[Any]], Any]


class _Layout(NamedTuple):
    # For each loss: where it goes, its row, its text, and the places in the row that have a unit.
    losses: list[tuple[Readings, Getter, int, list[tuple[int, float]]]]
    metrics: tuple[array[float], Getter] | None


class _Kind(NamedTuple):
    """Of lines with the same metrics. Each row has the line's number, its own step, and their values."""

    names: tuple[str, ...]
    format: str | None
    is_a_bar: bool


class LogReader:
    """Takes a log in pieces of any size."""

    def __init__(self, pattern: str | None = None, only_losses: bool = False) -> None:
        self._pattern, self._only_losses = pattern and log_formats.own_pattern(pattern), only_losses
        self._readings: dict[str, Readings] = {}
        self._rows: dict[_Kind, array[float]] = {}
        self._names: set[str] = set()
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._rest, self._lines = b"", 0
        self._layout_bytes, self.is_full = 0, False
        # What a limit has kept out.
        self.left_out = ""

    def feed(self, data: bytes, time: float | None = None) -> None:
        data = self._rest + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._rest = data[end:][-LINE_LIMIT_BYTES:]
        if not self.is_full and (self._pattern or not self._only_losses or may_hold_a_loss(data)):
            self.feed_lines(re.split(r"[\r\n]+", plain_text(data[:end])), time)

    def feed_lines(self, lines: Sequence[str], time: float | None = None) -> None:
        layouts, split, arrival = self._layouts, _TOKEN.split, time or math.nan
        has_room = sum(map(len, self._rows.values())) < MOST_VALUES
        for number, line in enumerate(lines, self._lines):
            parts: list[Any] = split(line[-LINE_LIMIT_BYTES:])
            numbers = parts[1::2]
            layout = layouts.get(key := tuple(parts[::2])) or self._layout(line[-LINE_LIMIT_BYTES:], key, numbers)
            numbers += (number, arrival, math.nan)
            for readings, row, loss, units in layout.losses:
                readings.add(map(float, row(numbers)), numbers[loss], units)
            if layout.metrics and has_room:
                layout.metrics[0].extend(map(float, layout.metrics[1](numbers)))
        self._lines += len(lines)
        self.is_full = sum(map(len, self._readings.values())) >= MOST_POINTS
        if self.is_full or not has_room:
            self.left_out = f"the steps after {MOST_POINTS:,} losses, or after {MOST_VALUES:,} other values"

    def _layout(self, line: str, key: tuple[str, ...], numbers: list[Any]) -> _Layout:
        """It adds to `numbers` those that the split did not find, and is then kept for no other line."""
        meaning = log_formats.meaning_by(self._pattern, line) if self._pattern else log_formats.meaning_of(line)
        places = {match.span(): index for index, match in enumerate(_TOKEN.finditer(line))} if any(meaning[:2]) else {}
        count = len(numbers)
        if len(line) >= LINE_LIMIT_BYTES and any(meaning[:2]):
            self.left_out = f"the start of lines of over {LINE_LIMIT_BYTES >> 10} KiB"

        def place(span: Span | None) -> int:
            if span and span not in places:
                places[span] = len(numbers)
                numbers.append(line[span[0] : span[1]])
            return places[span] if span else _NONE

        layout = _Layout([], self._of_metrics(meaning, place))
        for row, spans, units in meaning.losses:
            own = [{"line": _LINE, "time": _TIME}.get(name) or place(spans.get(name)) for name in FIELDS]
            scaled = [(FIELDS.index(name) - len(FIELDS), unit) for name, unit in units.items()]
            layout.losses.append((self._readings_of(row), itemgetter(*own), place(spans["loss"]), scaled))
        # A line of the same layout may have a loss, where this one has a number of the wrong form.
        if (
            len(numbers) == count
            and not self._pattern
            and (meaning.losses or "loss" not in line.lower() or meaning.metrics)
        ):
            self._layout_bytes += max(len(line), _LEAST_OF_A_LAYOUT)
            if self._layout_bytes > _MOST_LAYOUT_BYTES:
                self._layouts.clear()
                self._layout_bytes = 0
            self._layouts[key] = layout
        return layout

    def _readings_of(self, row: Format) -> Readings:
        return self._readings.setdefault(row.name, Readings(row))

    def _of_metrics(self, meaning: Meaning, place: Callable[[Span | None], int]) -> tuple[array[float], Getter] | None:
        new = [name for name in meaning.metrics if name not in self._names]
        self._names.update(new[: MOST_METRICS - len(self._names)])
        names = tuple(name for name in meaning.metrics if name in self._names)
        if len(names) < len(meaning.metrics):
            self.left_out = f"the metrics after the first {MOST_METRICS:,}"
        if not names or self._only_losses:
            return None
        kind = _Kind(names, meaning.losses[0].format.name if meaning.losses else None, meaning.is_a_bar)
        getter = itemgetter(_LINE, place(meaning.step), *(place(meaning.metrics[name]) for name in names))
        return self._rows.setdefault(kind, array("d")), getter

    def _chosen(self) -> Readings:
        """Of the commonest format."""
        some = (one for one in self._readings.values() if len(one))
        return min(
            some, key=lambda one: (one.format.priority, -len(one)), default=Readings(Format("", "", Priority.STEPS))
        )

    def points(self) -> Points:
        return self._chosen().points()

    def losses_from(self, first: int) -> Sequence[float]:
        """As they were read, without the cost of numbering them."""
        return self._chosen().losses_from(first)

    def counts_epochs(self) -> bool:
        return self._chosen().format.counts_epochs

    def has_step_numbers(self) -> bool:
        return self._chosen().has_step_numbers()

    def metrics(self, points: Points) -> dict[str, Series]:
        """`points` are its own, which may have been renumbered. A metric belongs to the step of the loss before it."""
        found: dict[str, list[Series]] = {}
        chosen = self._chosen().format.name
        for kind, rows in self._rows.items():
            width = len(kind.names) + 2
            steps = _steps_of(rows[::width], rows[1::width], points)
            for column, name in enumerate(kind.names, 2):
                if rows and (kind.format in (None, chosen) or is_evaluation(name)):
                    series = Series(steps, rows[column::width])
                    # A bar goes on showing the last evaluation.
                    is_repeated = kind.is_a_bar and is_evaluation(name)
                    found.setdefault(name, []).append(_without_repeats(series) if is_repeated else series)
        return {name: _merged(parts) for name, parts in found.items()}


def _steps_of(lines: array[float], own_steps: array[float], points: Points) -> Sequence[int]:
    at = points.column("line")
    if at == lines:
        return points.steps  # type: ignore[no-any-return]
    pairs = sorted(zip(at, points.steps, strict=True)) if at else []
    at, steps = [line for line, _ in pairs], array("q")
    for position, (line, own) in enumerate(zip(lines, own_steps, strict=True), 1):
        before = bisect_right(at, line)
        latest = pairs[before - 1][1] if before else 0 if at else position
        # A lower number of its own counts the batches of an evaluation.
        is_own = own.is_integer() and abs(own) < 1e15 and (own >= latest or not at)
        steps.append(int(own) if is_own else latest)
    return steps


def _without_repeats(series: Series) -> Series:
    values = series.values
    kept = [index for index in range(len(values)) if not index or values[index] != values[index - 1]]
    return Series(array("q", (series.steps[index] for index in kept)), array("d", (values[index] for index in kept)))


def _merged(parts: Sequence[Series]) -> Series:
    """With the last value of each step."""
    steps = parts[0].steps
    if len(parts) == 1 and all(map(int.__lt__, steps, steps[1:])):
        return parts[0]
    by_step = {step: value for part in parts for step, value in zip(*part, strict=True)}
    ordered = sorted(by_step)
    return Series(array("q", ordered), array("d", map(by_step.__getitem__, ordered)))
