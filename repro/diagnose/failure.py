"""The first real error of a failed run. The other ranks only report that they lost a peer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from repro.metrics.logs.formats import plain_text
from repro.record.model import Record, Run

SEARCHED_BYTES = 8 << 20
_RANK = r"\[(?:rank|default)([0-9]+)\]: ?"
_ERROR = (
    r"[\w.]*(?:Error|Exception|Interrupt)\b(?:: .*|$)|\S+: error: .*|Fatal Python error: .*|terminate called .*"
    r"|\S*python[\d.]*: .*"
    r"|.*(?:Segmentation fault|Bus error|[oO]ut of memory|oom.kill|command not found|No such file or directory).*"
)
_FOLLOWS_FROM_ANOTHER = (
    r"ChildFailedError|SignalException|KeyboardInterrupt|Connection (closed"
    r"|reset)|Broken pipe|ncclRemoteError|[wW]atchdog"
    r"|DistNetworkError|Rendezvous\w*Error|remote process exited|Read error"
    r"|the trainer (ended|was not)|ended with status"
)
_KILLED = r"exitcode: (-[0-9]+)\) local_rank: ([0-9]+)"
# The watchdog's thread prints this, and then aborts the process.
_TIMED_OUT = r"Watchdog caught collective operation timeout"
_MORE = r"Last error|nccl\w+:|E[IJZ][0-9]{4}|Bootstrap :"
_RAISED, _FATAL, _SIGNALLED, _MENTIONED, _FOLLOWS = range(5)


class Failure(NamedTuple):
    message: str
    host: str
    node_rank: int | None
    rank: int | None
    # The lines before it, such as its traceback; and the further lines of a message that has several.
    context: list[str]
    more: Sequence[str] = ()


class _Found(NamedTuple):
    # The lowest is the likeliest to be the cause.
    weight: int
    time: float
    failure: Failure


def first_error(run: Run, log_offset: int | None = None) -> Failure | None:
    """Of each node's last attempt, or from that offset in its log."""
    found = (min(_of_a_node(node, log_offset), key=lambda one: one[:2], default=None) for node in run.nodes)
    best = min(filter(None, found), key=lambda one: one[:2], default=None)
    return best.failure if best else None


def _of_a_node(record: Record, log_offset: int | None) -> Iterator[_Found]:
    """What the probe saw comes before the log, in which the ranks' lines are mixed."""
    status, place = record.summary["exit_status"], (record.summary["host"], record.summary.get("node_rank"))
    failed = [(number, one) for number, one in enumerate(record.launches, 1) if one["status"]]
    number, launch = next((pair for pair in failed if pair[1]["status"] == status), failed[0] if failed else (0, {}))
    attempt = [launch, *launch.get("restarts", ())][-1]
    for error in record.probe.errors:
        if number in (0, error.launch) and error.time >= attempt.get("time", 0):
            message, *more = plain_text(error.message.encode(errors="replace")).splitlines() or [""]
            # A worker's error comes inside its loader's, and a rank's inside that of `spawn`.
            message = next(
                (line for line in reversed(more) if "Traceback (most" in error.message and re.fullmatch(_ERROR, line)),
                message,
            )
            # A connection that breaks inside a loader is to its own worker, and not to another rank.
            is_in_a_loader = any("/dataloader.py" in line for line in error.context) and "Connection" in message
            weight = _FOLLOWS if re.search(_FOLLOWS_FROM_ANOTHER, message) and not is_in_a_loader else _RAISED
            yield _Found(weight, error.time, Failure(message, *place, error.rank, list(error.context[-8:]), more))
    start = attempt.get("log_offset", 0) if log_offset is None else log_offset
    if best := min(
        _logged(record, 0 if record.summary.get("overlapped") else start), key=lambda one: one[:2], default=None
    ):
        yield _Found(best[0], _arrival_of(record, best[1]), best[2])


def _arrival_of(record: Record, offset: int) -> float:
    return max((time for start, time in record.arrivals() if start <= offset), default=record.summary["started"])


def _logged(record: Record, start: int) -> Iterator[tuple[int, int, Failure]]:
    """Each with its weight and its place in the log."""
    offset, content = record.log_tail(SEARCHED_BYTES)
    offset, content = max(offset, start), content[max(0, start - offset) :]
    lines = content.split(b"\n")
    was_stopped_by_us = record.summary["status"] == "stalled" or record.summary.get("stopped_on_nan") is not None
    tracebacks: dict[int | None, list[str]] = {}
    for at, raw in enumerate(lines):
        rank, text = _without_its_rank(raw)
        weight = None
        if text.endswith("Traceback (most recent call last):"):
            tracebacks[rank] = []
        elif killed := re.search(_KILLED, text):
            rank = _global_rank(int(killed[2]), lines[at:])
            weight, text = _SIGNALLED, f"local rank {killed[2]} was killed by signal {killed[1][1:]}"
        elif text.startswith((" ", "+")):
            tracebacks.get(rank, []).append(text)
        elif re.search(_TIMED_OUT, text):
            weight = _FATAL
        elif re.fullmatch(_ERROR, text) or (rank in tracebacks and re.match(r"[\w.]+(: |$)", text)):
            is_fatal = rank in tracebacks or ": error: " in text
            weight = _FOLLOWS if re.search(_FOLLOWS_FROM_ANOTHER, text) else _FATAL if is_fatal else _MENTIONED
        if weight is not None and not (was_stopped_by_us and text.startswith("repro: ")):
            place = record.summary["host"], record.summary.get("node_rank")
            more = [line for _, line in map(_without_its_rank, lines[at + 1 : at + 4]) if re.match(_MORE, line)]
            yield weight, offset, Failure(text, *place, rank, tracebacks.pop(rank, [])[-8:], more)
        offset += len(raw) + 1


def _without_its_rank(raw: bytes) -> tuple[int | None, str]:
    line = plain_text(raw.rstrip(b"\r").rpartition(b"\r")[2][:1000])
    prefix = re.search(_RANK, line)
    return (int(prefix[1]), line[prefix.end() :]) if prefix else (None, line)


def _global_rank(local: int, later: Sequence[bytes]) -> int:
    """torchrun's last report has both."""
    report = re.search(rb"rank +: ([0-9]+) \(local_rank: %d\)" % local, b"\n".join(later[:400]))
    return int(report[1]) if report else local
