"""Runs as one HTML page that needs no other file, and runs no script."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from repro.compare.evidence import of_runs
from repro.compare.runs import changes
from repro.compare.training import aligned_points, compare_training
from repro.record.details import details_of, log_end
from repro.record.extraction import points_of
from repro.record.metrics import Point
from repro.record.model import Run
from repro.record.text_form import duration, overview, printable, state
from repro.report.charts import Series, chart, line_style
from repro.report.module_chart import module_chart

LOG_LINES = 200
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>repro report</title><style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 1120px; margin: 1.5em auto; padding: 0 1em }
h1 { font-size: 1.4em } h2 { font-size: 1.1em; margin: 1.4em 0 .4em }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .25em 1em .25em 0; border-bottom: 1px solid #8884 }
td { overflow-wrap: anywhere } .minor { opacity: .65 }
.charts { display: flex; flex-wrap: wrap; gap: 1em; margin-top: 1.2em } figure { flex: 1 1 420px; margin: 0 }
figcaption, summary { font-weight: 600 } summary { cursor: pointer; margin-top: .6em }
svg text { font-size: 11px; fill: currentColor } .grid { stroke: #8883 }
.past { fill: #d55e00 } .within { fill: #0072b2 } .limit { stroke: currentColor; stroke-dasharray: 4 3 }
pre { background: #8881; padding: .8em; overflow: auto; max-height: 30em }
</style></head><body><h1>repro report</h1>"""


def render_html(runs: Sequence[Run]) -> str:
    curves = [points_of(runs[0]), *(aligned_points(runs[0], run)[1] for run in runs[1:])]
    if runs[1:]:
        curves[0] = aligned_points(runs[0], runs[1])[0]
    named = list(zip((run.id for run in runs), curves, strict=True))
    parts = [
        _HEAD,
        _legend(runs),
        '<div class="charts">',
        chart("Loss", [(name, [(point.step, point.value) for point in points]) for name, points in named]),
        chart("Throughput, in steps per second", [(name, throughput(points)) for name, points in named]),
        "</div>",
        *(_differences(runs[0], run) for run in runs[1:]),
        "<h2>Details</h2>",
        *map(_details, runs),
    ]
    return "\n".join([*parts, "</body></html>\n"])


def throughput(points: Sequence[Point]) -> Series:
    """By the log's own times, else by when its lines arrived."""
    if any(point.seconds for point in points):
        return [(point.step, 1 / point.seconds) for point in points if point.seconds]
    return list(_by_arrival([point for point in points if point.time]))


def _by_arrival(points: Sequence[Point]) -> Iterator[tuple[float, float]]:
    since = points[0] if points else None
    for point in points:
        if since and (elapsed := (point.time or 0) - (since.time or 0)) > 0.1:
            yield point.step, (point.step - since.step) / elapsed
            since = point


def _text(value: object) -> str:
    return escape(printable(value))


def _cells(values: Iterable[object], tag: str = "td") -> str:
    return "".join(f"<{tag}>{_text('-' if value is None else value)}</{tag}>" for value in values)


def _legend(runs: Sequence[Run]) -> str:
    rows = [_cells(("", "Run", "Target", "Status", "Time", "Last step", "Last loss"), "th")]
    for index, run in enumerate(runs):
        one = run.summary
        mark = f'<td><svg width="30" height="10"><path {line_style(index)} d="M0 5H30"/></svg></td>'
        rows.append(
            mark + _cells((run.id, one["target"], state(one), duration(one), one["last_step"], one["last_loss"]))
        )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _differences(first: Run, other: Run) -> str:
    training = compare_training(first, other)
    verdict = training.message
    head = f"<h2>From {_text(first.id)} to {_text(other.id)}</h2><p>{_text(verdict[0].upper() + verdict[1:])}.</p>"
    head += module_chart(training)
    rows = [
        f'<tr class="{"minor" * change.minor}">{_cells(change[:4])}</tr>'
        for change in changes(first.first, other.first)
    ]
    titles = f"<tr>{_cells(('Kind', 'What changed', 'From', 'To'), 'th')}</tr>"
    evidence = of_runs(first.first, other.first)
    verdict = "Could not judge whether anything else differs." if evidence.not_compared else "Nothing else differs."
    grounds = "".join(f"<p>{_text(line)}</p>" for line in evidence.lines())
    return head + (f"<table>{titles}{''.join(rows)}</table>" if rows else f"<p>{verdict}</p>") + grounds


def _details(run: Run) -> str:
    details = details_of(run)
    facts = [*overview(details), *([("first error", details["error"]["message"])] if details["error"] else [])]
    rows = "".join(f"<tr>{_cells([name], 'th')}{_cells([value])}</tr>" for name, value in facts)
    log = "\n".join(map(_text, log_end(run, LOG_LINES)))
    return f"<details><summary>{_text(run.id)}</summary><table>{rows}</table><pre>{log}</pre></details>"


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<title>repro report</title>" in file.read(len(_HEAD))
