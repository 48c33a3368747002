"""Before a launch, every node tells node 0 what it is about to start, and hears whether they all agree."""

from __future__ import annotations

import json
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from repro import messages
from repro.cluster.collector import Collector, Parse
from repro.cluster.signed import LIMIT_BYTES, BadMessage, Reader, seconds_until, signed
from repro.compat.allocation import Allocation
from repro.errors import ReproError

_RECEIPT_SECONDS, _RETRY_SECONDS, _NOTE_SECONDS = 10, 0.2, 30
_WAIT_LONGER = "wait longer with --node-check-timeout"

# From the parsed messages, in the order of their ranks, to the errors that stop every node.
Judge = Callable[[Sequence[Any]], list[str]]


class Check:
    """One node's part in one check. `round_` counts the job's checks."""

    def __init__(self, allocation: Allocation, token: str, round_: int, seconds: float) -> None:
        self._allocation, self._token, self._round = allocation, token, round_
        self._deadline = time.monotonic() + seconds

    def key(self, purpose: str) -> bytes:
        """A message holds only for its own job, round and purpose."""
        return json.dumps([self._token, self._allocation.job, self._round, purpose]).encode()

    def errors(self, message: Any, parse: Parse, judge: Judge) -> list[str]:
        rank = self._allocation.rank
        try:
            own = parse(rank, message)
        except BadMessage:
            # Node 0 would ignore it, and all would wait until the deadline.
            raise ReproError("the nodes' check cannot read this node's own launch; pass --no-check") from None
        if rank:
            return self._ask(self._signed("report", {"rank": rank, "message": message}))
        return self._decide(own, parse, judge)

    def _signed(self, purpose: str, value: Any) -> bytes:
        body = json.dumps(value).encode()
        if len(body) > LIMIT_BYTES:
            raise ReproError(f"the {purpose} of the nodes' check is over {LIMIT_BYTES >> 20} MiB; pass --no-check")
        return signed(self.key(purpose), body)

    def _decide(self, own: Any, parse: Parse, judge: Judge) -> list[str]:
        receipt = self._signed("receipt", None)
        with closing(Collector(self._allocation, self.key("report"), receipt, parse)) as collector:
            while True:
                collector.collect(min(self._deadline, time.monotonic() + _NOTE_SECONDS))
                if collector.has_all or time.monotonic() >= self._deadline:
                    break
                messages.note(f"repro: waiting for {self._absent(collector)}")
            if collector.has_all:
                errors = judge([own, *(report for _, report in sorted(collector.reports.items()))])
            else:
                errors = [f"{self._absent(collector)} did not reach its launch; see its log, or {_WAIT_LONGER}"]
            collector.answer(self._signed("verdict", errors), self._deadline)
        return errors

    def _absent(self, collector: Collector) -> str:
        hosts = enumerate(self._allocation.hosts)
        return messages.some([host for rank, host in hosts if rank and rank not in collector.reports], most=8)

    def _ask(self, report: bytes) -> list[str]:
        host, port = self._allocation.master, self._allocation.node_check_port
        reason = "no answer"
        while time.monotonic() < self._deadline:
            try:
                return self._ask_once((host, port), report)
            except (OSError, BadMessage) as error:
                # Node 0 may not have started, and a pod's name appears only with the pod.
                reason = getattr(error, "strerror", None) or "no answer with this job's token"
            time.sleep(max(0, min(_RETRY_SECONDS, self._deadline - time.monotonic())))
        raise ReproError(f"cannot reach node 0 at {host}, port {port}: {reason}; see its log, or {_WAIT_LONGER}")

    def _ask_once(self, address: tuple[str, int], report: bytes) -> list[str]:
        # Only node 0 can sign a receipt. Another listener is not waited on for long.
        soon = min(self._deadline, time.monotonic() + _RECEIPT_SECONDS)
        with socket.create_connection(address, seconds_until(soon)) as connection:
            connection.settimeout(seconds_until(soon))
            connection.sendall(report)
            Reader(self.key("receipt")).wait(connection, soon)
            try:
                errors = Reader(self.key("verdict")).wait(connection, self._deadline)
            except TimeoutError:
                raise ReproError(f"not all nodes reached their launch; see node 0's log, or {_WAIT_LONGER}") from None
        if not isinstance(errors, list) or not all(isinstance(error, str) for error in errors):
            raise BadMessage
        return errors
