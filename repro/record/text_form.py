"""Runs for people to read in a terminal."""

from __future__ import annotations

import math
import re
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from repro.messages import some

if TYPE_CHECKING:
    from repro.record.metrics import Point

_PLOT_WIDTH, _PLOT_HEIGHT = 64, 12


def printable(text: object) -> str:
    """A log or a record from elsewhere must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(max(seconds, 0), 1e11)))


def duration(summary: Mapping[str, Any]) -> str:
    end = summary["ended"] or (time.time() if summary["status"] == "running" else None)
    seconds = round(end - summary["started"]) if end else None
    return "-" if seconds is None else f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def state(summary: Mapping[str, Any]) -> str:
    return f"{summary['status']} ({summary['exit_status']})" if summary["exit_status"] else str(summary["status"])


def table(summaries: Sequence[Mapping[str, Any]]) -> str:
    rows = [("ID", "STATUS", "STARTED", "TIME", "NODES", "STEP", "LOSS", "TARGET")]
    for one in summaries:
        nodes, expected = len(one["nodes"]), one["expected_nodes"]
        figures = (nodes if nodes == expected else f"{nodes} of {expected}", one["last_step"], one["last_loss"])
        shown = ("-" if figure is None else str(figure)[:12] for figure in figures)
        rows.append((one["id"], state(one), moment(one["started"]), duration(one), *shown, one["target"]))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(printable("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows)


def overview(details: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The facts of `details_of`, each with a name."""
    from repro.record.probed import told

    yield from (("run", details["id"]), ("status", state(details)))
    yield "command", "repro " + shlex.join(map(str, details["command"]))
    yield "started", f"{moment(details['started'])}, in {details['workdir']}; took {duration(details)}"
    if details["replay_of"]:
        yield "replay of", details["replay_of"]
    if details["scheduler"]:
        yield (
            "job",
            " ".join(map(str, details["scheduler"].values()))
            + (f", logged to {details['log']}" if details.get("log") else ""),
        )
    for node in details["nodes"][:16]:
        yield f"node {node['node_rank'] or 0}", f"{node['host']}, {state(node)}"
    if details["incomplete"]:
        yield "incomplete", f"the record was cut short: {details['incomplete']}"
    if "sources" in (code := details["code"]):
        yield "code", f"{len(code['sources'])} source file(s) under {code.get('root')}, read without git"
    elif code:
        edits = f", with {len(code['changed'])} uncommitted file(s)" if code.get("changed") else ""
        yield "code", f"{str(code.get('commit') or 'no commit')[:12]} on {code.get('branch')}{edits}"
    if python := details["python"]:
        named = [
            f"{n} {v}"
            for n, v in details["packages"].items()
            if re.fullmatch(r"torch(-npu)?|paddlepaddle.*|transformers|verl", n)
        ]
        yield "python", ", ".join([f"{python.get('version')} at {python.get('executable')}", *named])
    if details["hardware"]:
        yield "hardware", "; ".join(f"{name} {value}" for name, value in details["hardware"].items())
    for name, entry in details["inputs"].items():
        yield (
            str(entry.get("role")),
            f"{name}: {entry.get('path')} ({entry.get('kind')} {str(entry.get('digest', ''))[:12]})",
        )
    if observed := list(details["observed"]):
        yield "also read", some(observed, 5)
    if details["probe"]:
        yield "probe", f"{details['probe'].get('level')}; it {told(details['probe'])}"
    if details["deterministic"]:
        yield "mode", "deterministic"
    if details["protection"]:
        yield "protection", details["protection"]
    yield "record", details["folder"]


def describe(details: Mapping[str, Any], points: Sequence[Point]) -> str:
    lines = [f"{name:<11}{value}" for name, value in overview(details)]
    if points:
        lines += ["", f"loss {points[0].loss} at step {points[0].step}, {points[-1].loss} at step {points[-1].step}"]
        lines += plot(points)
    if error := details["error"]:
        rank = "" if error["rank"] is None else f", rank {error['rank']}"
        lines += ["", f"first error, on {error['host']}{rank}:", *error["context"], error["message"]]
    elif details["status"] not in ("succeeded", "running") and details["log_end"]:
        lines += ["", "the log ends with:", *details["log_end"]]
    return "\n".join(map(printable, lines))


def plot(points: Sequence[Point]) -> list[str]:
    finite = [point for point in points if math.isfinite(point.value)]
    if len(finite) < 2:
        return []
    low, high = min(point.value for point in finite), max(point.value for point in finite)
    first, last = finite[0].step, finite[-1].step
    grid = [[" "] * _PLOT_WIDTH for _ in range(_PLOT_HEIGHT)]
    for point in finite:
        row = round((high / 2 - point.value / 2) / ((high / 2 - low / 2) or 1) * (_PLOT_HEIGHT - 1))
        column = round((point.step - first) / ((last - first) or 1) * (_PLOT_WIDTH - 1))
        grid[row][min(max(column, 0), _PLOT_WIDTH - 1)] = "*"
    labels = [f"{high:.4g}", *[""] * (_PLOT_HEIGHT - 2), f"{low:.4g}"]
    rows = [f"{label:>9} |{''.join(row).rstrip()}" for label, row in zip(labels, grid, strict=True)]
    return [*rows, f"{'':>9} +{'-' * _PLOT_WIDTH}", f"{'':>11}{first:<{_PLOT_WIDTH - 12}}{last:>12}"]
