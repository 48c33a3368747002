"""`repro show --format json`, in pieces, since a run may have millions of steps."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby, islice, repeat, starmap
from typing import Any

from repro.metrics.points import FIGURES, Points, is_evaluation
from repro.metrics.series import Training

_ROWS_AT_ONCE = 10_000
_ROW = '{"step": %d, "loss": %s, "label": %s, "lr": %s, "grad_norm": %s, "seconds": %s, "time": %s, "printed": %s}'


def json_pieces(details: Mapping[str, Any], training: Training) -> Iterator[str]:
    yield json.dumps(details, indent=2).removesuffix("\n}") + ',\n  "metrics": [\n    '
    yield from _joined(_rows(training.points), ",\n    ")
    yield '\n  ],\n  "other_metrics": {'
    for number, (name, series) in enumerate(training.metrics.items()):
        kind = "evaluation" if is_evaluation(name) else "training"
        yield f'{"," * bool(number)}\n    {json.dumps(name)}: {{"kind": "{kind}", "step": ['
        yield from _joined(map(str, series.steps), ", ")
        yield '], "value": ['
        yield from _joined(_numbers(series.values), ", ")
        yield "]}"
    yield "\n  }\n}\n"


def _joined(texts: Iterator[str], separator: str) -> Iterator[str]:
    before = ""
    while some := list(islice(texts, _ROWS_AT_ONCE)):
        yield before + separator.join(some)
        before = separator


def _numbers(values: Sequence[float]) -> Iterator[str]:
    """JSON has no NaN. Writing a number is most of the work, and a learning rate or a time seldom changes."""
    if len(set(values[:_ROWS_AT_ONCE])) > _ROWS_AT_ONCE // 10 and all(map(math.isfinite, values)):
        return map(repr, values)
    runs = ((repr(value) if math.isfinite(value) else "null", len(list(run))) for value, run in groupby(values))
    return chain.from_iterable(starmap(repeat, runs))


def _rows(points: Points) -> Iterator[str]:
    figures = (_numbers(column) if (column := points.column(name)) else repeat("null") for name in FIGURES)
    labels, printed = (map(json.encoder.encode_basestring_ascii, points.texts(name)) for name in ("label", "loss"))
    return map(_ROW.__mod__, zip(points.steps, _numbers(points.values), labels, *figures, printed, strict=False))
