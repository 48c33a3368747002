"""`repro show RUN`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress

from repro import messages
from repro.cli.parser import Parser
from repro.cli.run_options import RUN_HELP, ask_schedulers, caller_store
from repro.diagnose.runs import diagnosis_of
from repro.errors import ReproError
from repro.masking.stored_log import without_tokens
from repro.metrics.extraction import points_of, training_of
from repro.metrics.points import Series, is_evaluation
from repro.metrics.rows import find_metric, rows_of
from repro.metrics.series import Training
from repro.record.model import Run
from repro.report.details import details_of
from repro.report.findings import findings_of
from repro.report.json_details import json_pieces
from repro.report.plot import plot
from repro.report.speed import speed_of
from repro.report.text_form import describe

_MOST_NAMED = 8


def main(argv: list[str]) -> int:
    parser = Parser("show")
    parser.add_format()
    parser.add_argument("--log", action="store_true", help="print the log of each node, and nothing else")
    parser.add_argument("--pattern", metavar="REGEX", help="how to find a loss in a line of the log")
    parser.add_argument("--metric", metavar="METRIC", default="loss", help="the one to plot (default: loss)")
    parser.add_argument("run", metavar="RUN", nargs="?", default="last", help=RUN_HELP)
    options = parser.parse_args(argv)
    run = caller_store().find(options.run)
    ask_schedulers([run])
    if options.log:
        for node in (node for node in run.nodes if node.has("log.txt")):
            with (
                node.open("log.txt") as log,
                suppress(BrokenPipeError),
                open(sys.stdout.fileno(), "wb", closefd=False) as out,
            ):
                out.writelines(without_tokens(log))
        return 0
    diagnosis = diagnosis_of(run)
    details = {**details_of(run), "diagnosis": diagnosis and diagnosis._asdict()}
    findings, speed = findings_of(run), speed_of(run)
    details |= {"findings": [finding._asdict() for finding in findings], "speed": speed and speed._asdict()}
    training = Training(points_of(run, options.pattern)) if options.pattern else training_of(run)
    if options.format == "json":
        for piece in json_pieces(details, training):
            messages.write(sys.stdout, piece)
    else:
        body = [*_sweep(run), *_metrics(run, training, options.metric)]
        if speed:
            body.append(f"{'speed':<11}{speed}")
        if left_out := run.first.summary.get("metrics_left_out"):
            body.append(f"{'not read':<11}{left_out}")
        body += (line for finding in findings for line in ("", *finding.lines()))
        messages.say(describe(details, body, list(diagnosis.lines()) if diagnosis else ()))
    return 0


def _sweep(run: Run) -> list[str]:
    if not run.summary["trainings"]:
        return []
    from repro.report.table import as_text

    hint = f"`repro show {run.id}:1` shows one training. The last with a loss follows."
    return ["", *as_text(list(rows_of(run, run.summary))).split("\n"), hint]


def _metrics(run: Run, training: Training, asked: str) -> Iterator[str]:
    points, others = training.points, training.metrics
    name = find_metric(asked, ["loss", *others])
    if not name:
        raise ReproError(f"{run.id} has no metric {asked!r}; it has {messages.some(['loss', *others], 20)}", 2)
    series = Series(points.steps, points.values) if name == "loss" else others[name]
    if series.steps:
        first, last = (points[at].loss if name == "loss" else f"{series.values[at]:.6g}" for at in (0, -1))
        yield from ("", f"{name} {first} at step {series.steps[0]}, {last} at step {series.steps[-1]}")
        yield from plot(series, is_ascii=sys.stdout.encoding.lower() != "utf-8")
    last_values = run.summary["last_metrics"] or dict.fromkeys(others)
    for title, wanted in (("evaluation", True), ("training", False)):
        told = [
            one if value is None else f"{one} {value:.6g}"
            for one, value in last_values.items()
            if is_evaluation(one) == wanted
        ]
        yield from [f"{title:<11}{messages.some(told, _MOST_NAMED)}"] * bool(told)
