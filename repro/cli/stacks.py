"""`repro stacks RUN`."""

from __future__ import annotations

import json

from repro import messages
from repro.cli.parser import Parser, seconds
from repro.cli.run_options import RUN_HELP, caller_store
from repro.diagnose.hangs import hang
from repro.diagnose.places import standing_of
from repro.diagnose.runs import absent_nodes
from repro.errors import ReproError
from repro.messages import printable
from repro.record.stack_requests import STACKS, ask_for_stacks
from repro.record.stacks import Stacks
from repro.report.text_form import moment


def main(argv: list[str]) -> int:
    parser = Parser("stacks")
    parser.add_format()
    parser.add_argument("--timeout", metavar="SECONDS", type=seconds, default=30, help="for the answers (default: 30)")
    parser.add_argument("run", metavar="RUN", nargs="?", default="last", help=RUN_HELP)
    options = parser.parse_args(argv)
    run = caller_store().find(options.run)
    live = [node for node in run.nodes if node.summary["status"] == "running" and isinstance(node.folder, str)]
    try:
        silent = ask_for_stacks(live, options.timeout)
    except OSError as error:
        raise ReproError(f"cannot ask {run.id}: {error.strerror}; only who may write to its record can", 2) from None
    for node in silent:
        messages.warn(printable(f"{node.summary['host']} gave no answer in {options.timeout:g} s"))
    answering = [node for node in run.nodes if node.has(STACKS) and node not in silent]
    saved = [node.typed(Stacks, STACKS) for node in answering]
    if not any(one.processes for one in saved):
        why = "has no Python process with the probe" if live else f"is {run.summary['status']}, and saved no stacks"
        raise ReproError(f"{run.id} {why}" if not silent else f"no node of {run.id} answered", 2)
    run.nodes = [node for node in run.nodes if node not in silent]
    standing = standing_of(run)
    if options.format == "json":
        documents = [node.document(STACKS) for node in answering]
        messages.say(json.dumps({"nodes": documents, "lines": list(standing.lines())}, indent=2))
        return 0
    if not live:
        messages.note(f"{run.id} has ended. These stacks were saved at {moment(saved[0].time)}.")
    found = hang(standing, absent_nodes(run))
    # One look cannot tell a rank that is stuck from one that is only busy.
    is_certain = run.summary["status"] == "stalled" or found.code == "collective-mismatch" or not standing.ranks
    messages.say("\n".join(map(printable, [*standing.lines(), *[found.message] * is_certain])))
    return 0
