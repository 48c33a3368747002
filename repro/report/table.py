"""The table of `repro runs`, for a terminal and as CSV."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence

from repro.launch.roles import is_bookkeeping
from repro.messages import counted, listed, printable
from repro.metrics.points import is_evaluation
from repro.metrics.rows import Row, plain_name
from repro.record.model import Run
from repro.record.run_settings import differing
from repro.report.text_form import duration, moment, state

_MOST_SETTINGS, _MOST_EVALUATIONS, _WIDEST_SETTING, _MOST_DIGITS = 6, 2, 24, 12
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
Column = tuple[str, list[str]]


def metrics_shown(rows: Sequence[Row], asked: Sequence[str], most_evaluations: int | None) -> list[str]:
    evaluations = dict.fromkeys(name for row in rows for name in row.metrics if is_evaluation(name))
    results = [name for name in evaluations if not re.search(r"runtime|per_sec|time", name)][:most_evaluations]
    names: dict[str, str] = {}
    for name in ("loss", *asked, *results):
        names.setdefault(plain_name(name), name)
    return list(names.values())


def shown_settings(settings: Sequence[dict[str, str]], most: int | None = _MOST_SETTINGS) -> list[str]:
    """Where its output goes differs between any two runs, and so do the settings of two trainers."""
    trainers = dict.fromkeys(own.get("trainer") for own in settings)
    groups = ([own for own in settings if own.get("trainer") == trainer] for trainer in trainers)
    counts, total = Counter(name for own in settings for name in own), sum(map(bool, settings))
    shared = [{name: own[name] for name in own if counts[name] == total} for own in settings]
    names = dict.fromkeys(name for group in (*groups, shared) for name in differing(group))
    # A run that crashed early lacks many, and those come last.
    values = Counter(name for name, _ in {pair for own in settings for pair in own.items()})
    return sorted((name for name in names if not is_bookkeeping(name)), key=lambda name: values[name] < 2)[:most]


def setting_columns(rows: Sequence[Row], settings: Sequence[dict[str, str]], most: int = _MOST_SETTINGS) -> list[str]:
    """What a sweep has varied is always among them."""
    sweeps: dict[Run, list[dict[str, str]]] = {}
    for row, own in zip(rows, settings, strict=True):
        sweeps.setdefault(row.run, []).append(own)
    swept = dict.fromkeys(name for group in sweeps.values() if group[1:] for name in shown_settings(group, None))
    return list(swept | dict.fromkeys(shown_settings(settings, most)))[: max(most, len(swept))]


def left_out_of_the_text(rows: Sequence[Row], metrics: Sequence[str]) -> str:
    settings = list(map(_own_settings, rows))
    hidden = set(shown_settings(settings, None)).difference(setting_columns(rows, settings))
    more = len(metrics_shown(rows, metrics, None)) > len(metrics_shown(rows, metrics, _MOST_EVALUATIONS))
    return listed([*[f"{counted(len(hidden), 'setting')} that differ"] * bool(hidden), *["further metrics"] * more])


def short(value: object) -> str:
    """A long number is rounded, and never cut."""
    text = "" if value is None else str(value)
    if len(text) > _MOST_DIGITS and re.fullmatch(_NUMBER, text) and not text.lstrip("+-").isdigit():
        return f"{float(text):.6g}"
    is_long = len(text) > _WIDEST_SETTING and not re.fullmatch(_NUMBER, text)
    return f"...{text[3 - _WIDEST_SETTING :]}" if is_long else text


def _labels(rows: Sequence[Row]) -> list[Column]:
    names = [str(row.summary["name"] or "") for row in rows]
    return [("name", names), ("tags", [",".join(map(str, row.summary["tags"] or ())) for row in rows])]


def _own_settings(row: Row) -> dict[str, str]:
    """Without the paths that a test run was given in place of the user's."""
    folder = row.run.first.summary.get("test_output")
    return {name: value for name, value in row.settings().items() if not folder or folder not in value}


def as_text(rows: Sequence[Row], metrics: Sequence[str] = ()) -> str:
    summaries, settings = [row.summary for row in rows], list(map(_own_settings, rows))
    nodes = [(len(one["nodes"]), one["expected_nodes"]) for one in summaries]
    columns: list[Column] = [
        ("ID", [one["id"] for one in summaries]),
        *((title.upper(), cells) for title, cells in _labels(rows) if any(cells)),
        ("STATUS", list(map(state, summaries))),
        ("STARTED", [moment(one["started"]) for one in summaries]),
        ("TIME", list(map(duration, summaries))),
        ("NODES", [str(there) if there == wanted else f"{there} of {wanted}" for there, wanted in nodes]),
        ("STEP", [short(one["last_step"]) for one in summaries]),
        *(
            (name.upper(), [short(row.metric(name)) for row in rows])
            for name in metrics_shown(rows, metrics, _MOST_EVALUATIONS)
        ),
        *(
            (name, [short(own.get(name)) for own in settings])
            for name in setting_columns(rows, settings)
            if name != "trainer"
        ),
        ("TARGET", [one["target"] for one in summaries]),
    ]
    cells = [[printable(cell or "-") for cell in (title, *own)] for title, own in columns]
    widths = [max(map(len, column)) for column in cells]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in zip(*cells, strict=True))


def as_csv(rows: Sequence[Row], metrics: Sequence[str] = ()) -> str:
    """A setting keeps its name, unless a column of ours has it; a metric gives way to both."""
    summaries, settings = [row.summary for row in rows], [row.settings() for row in rows]
    columns: dict[str, list[object]] = {
        "id": [one["id"] for one in summaries],
        **{name: [*cells] for name, cells in _labels(rows)},
    }
    columns |= {name: [one[name] for one in summaries] for name in ("status", "exit_status", "target")}
    columns["started"] = [moment(one["started"]) for one in summaries]
    columns["seconds"] = [one["ended"] and round(one["ended"] - one["started"], 1) for one in summaries]
    columns["step"] = [one["last_step"] for one in summaries]
    columns["nan_step"] = [one["nan_step"] for one in summaries]
    columns["loss"] = [row.metric("loss") for row in rows]
    for name in differing(settings):
        columns[f"setting:{name}" if name in columns else name] = [own.get(name) for own in settings]
    every = [row.all_metrics() for row in rows]
    values = [{plain_name(name): own[name] for name in reversed(own)} for own in every]
    for name in metrics_shown(rows, [*metrics, *dict.fromkeys(name for own in every for name in own)], None)[1:]:
        columns[f"metric:{name}" if name in columns else name] = [own.get(plain_name(name)) for own in values]
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, line) for line in (columns, *zip(*columns.values(), strict=True)))
    return text.getvalue()


def _cell(value: object) -> str:
    """A spreadsheet would run a text that starts as a formula does, unless an apostrophe stands before it."""
    text = (
        ""
        if value is None
        else re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda match: printable(match[0]), str(value))
    )
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if is_formula and not re.fullmatch(_NUMBER, text) else text
