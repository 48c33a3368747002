"""The first real error of a failed run. The other ranks only report that they lost a peer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from repro.record.log_formats import plain_text
from repro.record.model import Record, Run

SEARCHED_BYTES = 8 << 20
_RANK = r"\[(?:rank|default)([0-9]+)\]: ?"
_ERROR = (
    r"[\w.]*(?:Error|Exception|Interrupt)\b(?:: .*|$)|\S+: error: .*|Fatal Python error: .*|terminate called .*"
    r"|.*(?:Segmentation fault|Bus error|[oO]ut of memory|oom.kill|command not found|No such file or directory).*"
)
_FOLLOWS_FROM_ANOTHER = (
    r"ChildFailedError|SignalException|KeyboardInterrupt|Connection (closed"
    r"|reset)|Broken pipe|ncclRemoteError|[wW]atchdog"
    r"|DistNetworkError|Rendezvous\w*Error|remote process exited|Read error"
    r"|the trainer (ended|was not)|ended with status"
)
_KILLED = r"exitcode: (-[0-9]+)\) local_rank: ([0-9]+)"


class Failure(NamedTuple):
    message: str
    host: str
    node_rank: int | None
    rank: int | None
    # The lines before it, such as its traceback.
    context: list[str]


def first_error(run: Run) -> Failure | None:
    found = [best for node in run.nodes if (best := min(_errors(node), key=lambda one: one[:2], default=None))]
    nodes = {(node.summary["host"], node.summary.get("node_rank")): node for node in run.nodes}
    timed = [(weight, _arrival_of(nodes[one.host, one.node_rank], offset), one) for weight, offset, one in found]
    return min(timed, key=lambda one: one[:2])[2] if timed else None


def _arrival_of(record: Record, offset: int) -> float:
    return max((time for start, time in record.arrivals() if start <= offset), default=record.summary["started"])


def _errors(record: Record) -> Iterator[tuple[int, int, Failure]]:
    """Each with its weight, the lowest being the likeliest cause, and its place in the log."""
    offset, content = record.log_tail(SEARCHED_BYTES)
    tracebacks: dict[int | None, list[str]] = {}
    for raw in content.split(b"\n"):
        line = plain_text(raw.rstrip(b"\r").rpartition(b"\r")[2][:1000])
        prefix = re.search(_RANK, line)
        rank, text = (int(prefix[1]), line[prefix.end() :]) if prefix else (None, line)
        weight = None
        if text.endswith("Traceback (most recent call last):"):
            tracebacks[rank] = []
        elif killed := re.search(_KILLED, text):
            weight, text = 1, f"local rank {killed[2]} was killed by signal {killed[1][1:]}"
        elif text.startswith((" ", "+")):
            tracebacks.get(rank, []).append(text)
        elif re.fullmatch(_ERROR, text) or (rank in tracebacks and re.match(r"[\w.]+(: |$)", text)):
            is_fatal = rank in tracebacks or ": error: " in text
            weight = 3 if re.search(_FOLLOWS_FROM_ANOTHER, text) else 0 if is_fatal else 2
        if weight is not None:
            context = tracebacks.pop(rank, [])[-8:]
            yield weight, offset, Failure(text, record.summary["host"], record.summary.get("node_rank"), rank, context)
        offset += len(raw) + 1
