"""Reading recorded runs from Python. `rows()` and `metrics()` are in forms that `pandas.DataFrame` takes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from repro.compat.numbers import as_float, as_number
from repro.metrics.extraction import trainings_of
from repro.metrics.points import Series, is_evaluation
from repro.metrics.rows import Row, rows_of
from repro.record.store import Store

__all__ = ["metrics", "rows", "settings"]

_FIELDS = ("id", "name", "tags", "status", "exit_status", "target", "started", "ended", "last_step")
Home = str | os.PathLike[str] | None


def _store(home: Home) -> Store:
    return Store(Path.cwd(), os.environ if home is None else {"REPRO_HOME": os.fspath(home)})


def rows(*, tag: str | None = None, home: Home = None) -> list[dict[str, Any]]:
    """One for each training, from the newest, with `settings.NAME` and the last value of each `metrics.NAME`."""
    runs = ((run, run.summary) for run in reversed(_store(home).listing().runs))
    return [_flat(row) for run, own in runs if tag is None or tag in (own["tags"] or ()) for row in rows_of(run, own)]


def _flat(row: Row) -> dict[str, Any]:
    last = {f"metrics.{name}": None if value is None else float(value) for name, value in row.all_metrics().items()}
    own = {f"settings.{name}": _typed(value) for name, value in row.settings().items()}
    return {**{name: row.summary[name] for name in _FIELDS}, **own, **last}


def settings(run: str = "last", *, home: Home = None) -> dict[str, Any]:
    """Numbers and switches are Python's own. Of a sweep, name a training, as in `last:2`."""
    found = _store(home).find(run)
    return {name: _typed(value) for name, value in Row(found, 0, found.summary).settings().items()}


def _typed(text: str) -> Any:
    readings = (as_number(text), as_float(text), {"true": True, "false": False}.get(text.lower()))
    return next((value for value in readings if value is not None), None if text in ("None", "null") else text)


def metrics(run: str = "last", *, home: Home = None) -> dict[str, list[Any]]:
    """Columns with one entry for each value: `run`, `metric`, `kind` ("training" or "evaluation"), `step`, `value`."""
    found = _store(home).find(run)
    columns: dict[str, list[Any]] = {name: [] for name in ("run", "metric", "kind", "step", "value")}
    trainings = trainings_of(found)
    for number, training in enumerate(trainings, 1):
        identifier = f"{found.id}:{number}" if len(trainings) > 1 else found.id
        for name, series in {"loss": Series(training.points.steps, training.points.values), **training.metrics}.items():
            same = {"run": identifier, "metric": name, "kind": "evaluation" if is_evaluation(name) else "training"}
            for column, value in same.items():
                columns[column] += [value] * len(series.steps)
            columns["step"] += series.steps
            columns["value"] += series.values
    return columns
