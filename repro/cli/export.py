"""`repro export RUN`."""

from __future__ import annotations

import os
from pathlib import Path

from repro import messages
from repro.cli.parser import Parser
from repro.cli.run_options import RUN_HELP, caller_store
from repro.record.archive import export


def main(argv: list[str]) -> int:
    parser = Parser("export")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="default: ID.zip")
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    options = parser.parse_args(argv)
    run = caller_store().find(options.run)
    path = options.output or Path(f"{os.path.basename(run.id)}.zip")
    export(run, path)
    messages.say(str(path))
    return 0
