"""`repro report RUN...`."""

from __future__ import annotations

import os
from pathlib import Path

from repro import messages
from repro.cli.parser import Parser
from repro.cli.run_options import RUN_HELP, caller_store
from repro.errors import ReproError
from repro.report.html_form import is_report, render_html

MOST_RUNS = 50


def main(argv: list[str]) -> int:
    parser = Parser("report")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, default=Path("report.html"), help="default: %(default)s"
    )
    parser.add_argument("runs", metavar="RUN", nargs="+", help=f"{RUN_HELP}. The others are compared with the first")
    options, store = parser.parse_args(argv), caller_store()
    if len(options.runs) > MOST_RUNS:
        parser.error(f"a report takes at most {MOST_RUNS} runs")
    page = render_html([store.find(name) for name in options.runs])
    try:
        if options.output.is_file() and os.path.getsize(options.output) and not is_report(options.output):
            raise ReproError(f"{options.output} is there and is not a report; name another file with -o")
        options.output.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise ReproError(f"cannot write {options.output}: {error.strerror}; name another file with -o") from None
    messages.say(str(options.output))
    return 0
