"""Runs as one HTML page that needs no other file and no network."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

from repro.analysis.judge import judge
from repro.analysis.wording import message_of
from repro.diagnose.runs import diagnosis_of
from repro.diff.code import CodeChanges, code_changes
from repro.diff.evidence import of_runs
from repro.diff.runs import changes
from repro.messages import counted, listed, printable
from repro.metrics.rows import Row, rows_of
from repro.record.model import Run
from repro.report.chart_data import Line, lines_of
from repro.report.details import details_of, log_end
from repro.report.findings import findings_of
from repro.report.module_chart import module_chart
from repro.report.table import metrics_shown, setting_columns, short, shown_settings
from repro.report.text_form import duration, overview, state

LOG_LINES, MOST_ROWS = 200, 200
# Okabe and Ito's, which people with any kind of colour vision tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
_TITLE = "<title>repro report</title>"
_MOST_IN_A_LABEL, _MOST_SETTINGS, _MOST_EVALUATIONS = 3, 12, 4
_HINT = "Hover for values. Drag to zoom, and double-click to zoom out. A click on a column's title sorts the table."


def render_html(given: Sequence[Run]) -> str:
    every = [row for run in given for row in rows_of(run, run.summary)]
    rows = every[:MOST_ROWS]
    runs, settings = [row.own_run for row in rows], [row.settings() for row in rows]
    styles = [{"label": label, **_style(index)} for index, label in enumerate(_labels(rows, settings))]
    lines = lines_of(runs)
    script, css = (Path(__file__).with_name(name).read_text() for name in ("page.js", "page.css"))
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # With no `<` in it, no text can end the element.
    data = json.dumps({"runs": styles, "metrics": list(lines.values())}, separators=(",", ":")).replace("<", "\\u003c")
    parts = [
        f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">{_TITLE}',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        f"content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'\">",
        f"<style>{css}</style></head><body><h1>repro report</h1>",
        _table(rows, settings, styles),
        _left_out(len(every) - len(rows), len(shown_settings(settings, None)) - _MOST_SETTINGS),
        f'<div class="charts">{_chart(lines, 0)}{_chart(lines, 1)}</div>',
        f'<div class="legend">{"".join(map(_in_the_legend, styles))}</div><p class="hint">{_HINT}</p>',
        *map(_diagnosis, given),
        *map(_findings, given),
        *(_differences(runs[0], run) for run in runs[1:]),
        "<h2>Details</h2>",
        *map(_details, given),
        f'<script type="application/json" id="data">{data}</script><script>{script}</script>',
    ]
    return "\n".join([*parts, "</body></html>\n"])


def _left_out(rows: int, settings: int) -> str:
    parts = [counted(count, name) for count, name in ((rows, "more training"), (settings, "more setting")) if count > 0]
    return f'<p class="hint">Not shown: {listed(parts)}. `repro runs --format csv` has them.</p>' if parts else ""


def _text(value: object) -> str:
    return escape(printable(value))


def _cells(values: Iterable[object], tag: str = "td") -> str:
    return "".join(f"<{tag}>{_text('-' if value in (None, '') else value)}</{tag}>" for value in values)


def _style(index: int) -> dict[str, str]:
    """Every second line is dashed, so that one that lies on another still shows."""
    return {"colour": _COLOURS[index % len(_COLOURS)], "dashes": "6 4" if index % 2 else "none"}


def _swatch(style: Mapping[str, str]) -> str:
    line = f'stroke="{style["colour"]}" stroke-width="2.5" stroke-dasharray="{style["dashes"]}"'
    return f'<svg width="26" height="10"><path {line} d="M0 5H26"/></svg>'


def _labels(rows: Sequence[Row], settings: Sequence[dict[str, str]]) -> list[str]:
    """By the settings that differ. Where those do not tell two runs apart, the end of the id does."""
    names = shown_settings(settings, _MOST_IN_A_LABEL)
    labels = [
        ", ".join(
            [*filter(None, [row.summary["name"]]), *(f"{name}={short(own[name])}" for name in names if name in own)]
        )
        for row, own in zip(rows, settings, strict=True)
    ]
    ends = (row.summary["id"].rpartition("-")[2] for row in rows)
    return [
        printable(one if one and labels.count(one) == 1 else f"{one} {end}".strip())
        for one, end in zip(labels, ends, strict=True)
    ]


def _in_the_legend(style: Mapping[str, str]) -> str:
    return f'<label><input type="checkbox" checked> {_swatch(style)} {escape(style["label"])}</label>'


def _table(rows: Sequence[Row], settings: Sequence[dict[str, str]], styles: Sequence[Mapping[str, str]]) -> str:
    metrics, names = metrics_shown(rows, (), _MOST_EVALUATIONS), setting_columns(rows, settings, _MOST_SETTINGS)
    has_names = any(row.summary["name"] for row in rows)
    titles = ("Run", *["Name"] * has_names, "Target", "Status", "Time", "Last step", *metrics, *names)
    lines = []
    for row, own, style in zip(rows, settings, styles, strict=True):
        one = row.summary
        facts = (*[one["name"]] * has_names, one["target"], state(one), duration(one), one["last_step"])
        values = map(short, (*map(row.metric, metrics), *map(own.get, names)))
        lines.append(f"<tr><td>{_swatch(style)} {_text(one['id'])}</td>{_cells((*facts, *values))}</tr>")
    head = "".join(f"<th><button>{_text(title)}</button></th>" for title in titles)
    table = f'<table id="runs"><thead><tr>{head}</tr></thead><tbody>{"".join(lines)}</tbody></table>'
    return f'<div class="wide">{table}</div>'


def _chart(lines: Mapping[str, list[Line]], chosen: int) -> str:
    options = "".join(f"<option{' selected' * (at == chosen)}>{_text(name)}</option>" for at, name in enumerate(lines))
    controls = f'<select aria-label="Metric">{options}</select><label><input type="checkbox"> log scale</label>'
    plot = (
        '<svg class="plot" viewBox="0 0 560 320" role="img" aria-label="Chart"></svg><div class="values" hidden></div>'
    )
    return f"<figure><figcaption>{controls}</figcaption>{plot}</figure>"


def _diagnosis(run: Run) -> str:
    found = diagnosis_of(run)
    lines = "\n".join(map(_text, found.lines())) if found else ""
    return f'<h2>Diagnosis of {_text(run.id)}</h2><pre class="diagnosis">{lines}</pre>' if found else ""


def _findings(run: Run) -> str:
    lines = "\n".join(_text(line) for finding in findings_of(run) for line in finding.lines())
    return f'<h2>Findings in {_text(run.id)}</h2><pre class="diagnosis">{lines}</pre>' if lines else ""


def _differences(first: Run, other: Run) -> str:
    training, found = judge(first, other), changes(first.first, other.first)
    head = f"<h2>From {_text(first.id)} to {_text(other.id)}</h2>"
    head += f"<p>Training: {_text(message_of(training))}.</p>{module_chart(training)}"
    rows = [f'<tr class="{"minor" * change.minor}">{_cells(change[:4])}</tr>' for change in found]
    titles = f"<tr>{_cells(('Kind', 'What changed', 'From', 'To'), 'th')}</tr>"
    evidence = of_runs(first.first, other.first)
    rest = "Could not judge whether anything else differs." if evidence.not_compared else "Nothing else differs."
    code = code_changes(first.first, other.first) if any(one.kind in ("code", "config") for one in found) else None
    grounds = "".join(f'<p class="hint">{_text(line)}</p>' for line in evidence.lines())
    table = f"<table>{titles}{''.join(rows)}</table>" if rows else f"<p>{rest}</p>"
    return head + table + "".join(_code(code) if code else ()) + grounds


def _code(code: CodeChanges) -> Iterator[str]:
    if commits := "\n".join(map(_text, code._replace(files=[]).lines())):
        yield f"<pre>{commits}</pre>"
    for number, file in enumerate(code.files):
        tagged = (
            ({"+": "ins", "-": "del"}.get(line[:1], "span"), _text(line.expandtabs(4))) for line in file.lines or ()
        )
        lines = "\n".join(f"<{tag}>{text}</{tag}>" for tag, text in tagged) or "Its lines are not shown."
        title = f"<summary>{file.status} {_text(file.path)}</summary>"
        yield f"<details{' open' * (number < 3)}>{title}<pre>{lines}</pre></details>"


def _details(run: Run) -> str:
    details = details_of(run)
    facts = [*overview(details), *([("first error", details["error"]["message"])] if details["error"] else [])]
    rows = "".join(f"<tr>{_cells([name], 'th')}{_cells([value])}</tr>" for name, value in facts)
    log = "\n".join(map(_text, log_end(run, LOG_LINES)))
    return f"<details><summary>{_text(run.id)}</summary><table>{rows}</table><pre>{log}</pre></details>"


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _TITLE.encode() in file.read(1 << 12)
