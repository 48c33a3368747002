"""`repro cancel RUN`."""

from __future__ import annotations

from repro import messages
from repro.cli.caller import caller_environ
from repro.cli.parser import Parser
from repro.cli.run_options import caller_store
from repro.cluster.jobs import cancel


def main(argv: list[str]) -> int:
    parser = Parser("cancel")
    parser.add_argument("run", metavar="RUN", help="an id, its start or its last part; `last`; or the scheduler's id")
    run = caller_store().find(parser.parse_args(argv).run)
    cancel(run, caller_environ())
    messages.say(f"cancelled {run.id}")
    return 0
