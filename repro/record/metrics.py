"""Reading each step's loss from a trainer's log."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from repro.errors import ReproError

MOST_POINTS = 500_000
LINE_LIMIT_BYTES = 1 << 14
NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?|(?i:nan|inf)(?![a-zA-Z]{3}))"
_LOSS = rf"(?P<loss>{NUMBER})"
_COUNT = r"[0-9]{1,12}"
_STEP = rf"(?P<step>{_COUNT})"
STEP_WORD = r"(?<![a-z])(?:global[_ ])?(?:step|iter|iteration|batch|update)s?['\"]?\s*[:=#]?\s*[\[(]?\s*"
_LOSS_WORD = r"(?<![a-z_/])(?:train(?:ing)?[_/ ])?loss['\"]?\s*[:=]?\s*(?:tensor\(|['\"])?"
# The first that fits a line counts.
FORMATS = {
    "icefall": (
        rf"(?:\((?P<rank>[0-9]+)/[0-9]+\) )?Epoch (?P<epoch>[0-9]{{1,9}}), "
        rf"batch {_STEP}, .{{0,40}}?loss\[loss={_LOSS}"
    ),
    "verl": rf"step:{_STEP} - .*?(?:train/loss|actor/pg_loss):(?:np\.float[0-9]+\()?{_LOSS}",
    "megatron": rf"iteration +{_STEP}/ *[0-9]+ \|.*?(?<= )(?:lm )?loss: *{_LOSS}",
    "pglbox": rf"Batch:{_STEP}\s+Loss:{_LOSS}",
    "transformers": rf"\{{'loss': '?{_LOSS}(?:.*?'global_step/max_steps': '{_STEP})?",
    "plain": (
        rf"(?i)(?:epoch\W{{0,3}}"
        rf"(?P<epoch>[0-9]{{1,9}}).{{0,20}}?)?{STEP_WORD}{_STEP}.{{0,200}}?{_LOSS_WORD}{_LOSS}"
    ),
    "plain, loss first": rf"(?i){_LOSS_WORD}{_LOSS}.{{0,200}}?{STEP_WORD}{_STEP}",
}
_NOT_TRAINING = r"(?i)(?<![a-z])(val|valid|validation|eval|evaluation|test|dev)(?![a-z])"
_OTHER_FIGURES = {
    "lr": ((r"lr\(1e-3\):", 1e-3), (r"(?:learning[ _]rate|\blr)'?[:=]? *'?", 1)),
    "grad_norm": ((r"grad[ _]norm'?[:=]? *'?", 1),),
    "seconds": ((r"time\(s\):|timing_s/step:|Speed ", 1), (r"elapsed time per iteration[^:|]{0,9}: *", 1e-3)),
}


class Point(NamedTuple):
    # As the log counts, or by position where it has no count that only rises.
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


class _Reading(NamedTuple):
    format: str
    rank: int
    epoch: str | None
    step: int | None
    point: Point


class LossReader:
    """Takes a log in pieces of any size."""

    def __init__(self, pattern: str | None = None) -> None:
        self._formats = {"--pattern": own_pattern(pattern).pattern} if pattern else FORMATS
        self._readings: list[_Reading] = []
        self._rest = b""
        self.is_full = False

    def feed(self, data: bytes, time: float | None = None) -> None:
        data = self._rest + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._rest = data[end:][-LINE_LIMIT_BYTES:]
        takes_any = "--pattern" in self._formats
        if self.is_full or not (takes_any or may_hold_a_loss(data)):
            return
        for line in data[:end].splitlines():
            if takes_any or may_hold_a_loss(line):
                text = plain_text(line[-LINE_LIMIT_BYTES:])
                self._readings += self._read(text, time)
        self.is_full = len(self._readings) >= MOST_POINTS

    def _read(self, line: str, time: float | None) -> Iterator[_Reading]:
        for name, pattern in self._formats.items():
            # Ranks that print at once may share a line.
            matches = list(re.finditer(pattern, line))
            for match in matches:
                if name.startswith("plain") and re.search(
                    _NOT_TRAINING, line[max(0, match.start() - 12) : match.end()]
                ):
                    continue
                fields = match.groupdict()
                loss, step = (fields["loss"], fields.get("step")) if "loss" in fields else (match.groups()[-1], None)
                step = match[1] if "loss" not in fields and match.re.groups > 1 else step
                if re.fullmatch(NUMBER, loss or "") and (step is None or re.fullmatch(_COUNT, step)):
                    point = Point(0, loss, "", *_other_figures(line), time)  # type: ignore[call-arg]
                    rank = int(fields["rank"]) if re.fullmatch(_COUNT, fields.get("rank") or "") else 0
                    yield _Reading(name, rank, fields.get("epoch"), int(step) if step else None, point)
            if matches:
                return

    def points(self) -> list[Point]:
        return _numbered(readings) if (readings := self._chosen()) else []

    def has_step_numbers(self) -> bool:
        return any(reading.step is not None for reading in self._chosen())

    def _chosen(self) -> list[_Reading]:
        """Of the commonest format, and of the lowest rank where the log names ranks."""
        if not self._readings:
            return []
        commonest = Counter(reading.format for reading in self._readings).most_common(1)[0][0]
        readings = [reading for reading in self._readings if reading.format == commonest]
        lowest = min(reading.rank for reading in readings)
        return [reading for reading in readings if reading.rank == lowest]


def may_hold_a_loss(text: bytes) -> bool:
    return b"oss" in text or b"OSS" in text


def plain_text(line: bytes) -> str:
    """Without colours and other orders to a terminal."""
    return re.sub(r"\x1b\[[0-9;]*[a-zA-Z]", "", line.decode(errors="replace"))


def own_pattern(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ReproError(f"--pattern is not a regular expression: {error}", 2) from None
    if not compiled.groups:
        raise ReproError(r"--pattern needs a group for the loss, as in 'it=(?P<step>\d+) L=(?P<loss>\S+)'", 2)
    return compiled


def _other_figures(line: str) -> Iterator[float | None]:
    for spellings in _OTHER_FIGURES.values():
        matches = ((re.search(rf"(?:{start})({NUMBER})", line), unit) for start, unit in spellings)
        figure = next((float(match[1]) * unit for match, unit in matches if match), None)
        yield figure if figure is not None and math.isfinite(figure) else None


def _numbered(readings: list[_Reading]) -> list[Point]:
    """Ranks print one step in any order, so a step's losses are sorted, and each is kept once."""
    steps: dict[tuple[int, str | None, int], dict[str, Point]] = {}
    lap, first, previous = 0, readings[0].step or 0, 0
    for position, reading in enumerate(readings, 1):
        step = position if reading.step is None else reading.step
        # The count starts again, as in a new epoch. A rank that lags is only a step behind.
        lap += step <= first and step < previous - 1
        steps.setdefault((lap, reading.epoch, step), {}).setdefault(reading.point.loss, reading.point)
        previous = step
    counts = [step for _, _, step in steps]
    rises = len(set(counts)) == len(counts) and not lap
    ordered = sorted(steps.items(), key=lambda item: item[0][2]) if rises else steps.items()
    return [
        point._replace(step=step if rises else position, label=_label(lap, epoch, step, rises))
        for position, ((lap, epoch, step), own) in enumerate(ordered, 1)
        for _, point in sorted(own.items())
    ]


def _label(lap: int, epoch: str | None, step: int, rises: bool) -> str:
    return "" if rises else f"epoch {epoch}, batch {step}" if epoch else f"batch {step} of pass {lap + 1}"


def first_steps(points: Iterable[Point], count: int | None) -> list[Point]:
    groups = [list(group) for _, group in groupby(points, lambda point: point.step)]
    return [point for group in groups[:count] for point in group]


def step_count(points: Iterable[Point]) -> int:
    return len({point.step for point in points})


def digits_shown(points: Iterable[Point]) -> int:
    """The most significant digits of any loss. Python drops zeros at the end of the others."""
    return max((len(re.sub(r"[eE].*|\D", "", point.loss).lstrip("0")) for point in points), default=0)
