"""`repro show RUN`."""

from __future__ import annotations

import json
import math
import shutil
import sys
from contextlib import suppress
from typing import Any

from repro import messages
from repro.cli.parser import Parser
from repro.cli.run_options import RUN_HELP, ask_schedulers, caller_store
from repro.record.details import details_of
from repro.record.extraction import points_of
from repro.record.metrics import Point
from repro.record.text_form import describe


def main(argv: list[str]) -> int:
    parser = Parser("show")
    parser.add_format()
    parser.add_argument("--log", action="store_true", help="print the log of each node, and nothing else")
    parser.add_argument("--pattern", metavar="REGEX", help="how to find a loss in a line of the log")
    parser.add_argument("run", metavar="RUN", nargs="?", default="last", help=RUN_HELP)
    options = parser.parse_args(argv)
    run = caller_store().find(options.run)
    ask_schedulers([run])
    if options.log:
        for node in (node for node in run.nodes if node.has("log.txt")):
            with (
                node.open("log.txt") as log,
                suppress(BrokenPipeError),
                open(sys.stdout.fileno(), "wb", 0, closefd=False) as out,
            ):
                shutil.copyfileobj(log, out)
        return 0
    details, points = details_of(run), points_of(run, options.pattern)
    is_json = options.format == "json"
    messages.say(
        json.dumps({**details, "metrics": [*map(_row, points)]}, indent=2) if is_json else describe(details, points)
    )
    return 0


def _row(point: Point) -> dict[str, Any]:
    """JSON has no NaN."""
    return {**point._asdict(), "loss": point.value if math.isfinite(point.value) else None, "printed": point.loss}
