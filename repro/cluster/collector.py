"""Node 0's side of the nodes' check. It never waits on one connection, so no client holds up another."""

from __future__ import annotations

import resource
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from repro.cluster.signed import BadMessage, Reader
from repro.compat.allocation import Allocation
from repro.errors import ReproError

_SPARE_CONNECTIONS, _OTHER_FILES = 256, 64
_SEND_AGAIN_SECONDS = 0.01

# From a rank and its message to what is compared. It raises BadMessage.
Parse = Callable[[int, Any], Any]


class Collector:
    def __init__(self, allocation: Allocation, key: bytes, receipt: bytes, parse: Parse) -> None:
        self._nodes, self._key, self._receipt, self._parse = allocation.nodes, key, receipt, parse
        self._most_connections = _allow_connections(allocation.nodes)
        self._listener = _listen(allocation.node_check_port)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self.reports: dict[int, Any] = {}
        # Each open connection is in one of these, oldest first.
        self._unread: dict[socket.socket, Reader] = {}
        self._counted: list[socket.socket] = []
        self._repeats: list[socket.socket] = []

    @property
    def has_all(self) -> bool:
        return len(self.reports) == self._nodes - 1

    def collect(self, deadline: float) -> None:
        while not self.has_all and (left := deadline - time.monotonic()) > 0:
            ready = [event.data for event, _ in self._selector.select(left)]
            for peer in ready:
                if peer and time.monotonic() < deadline:
                    self._read(peer)
            # Last, since it may close one of the others.
            if None in ready:
                self._accept()

    def answer(self, data: bytes, deadline: float) -> None:
        """After the deadline, each node still gets what can be sent at once."""
        unsent = dict.fromkeys((*self._counted, *self._repeats), memoryview(data))
        while True:
            unsent = {peer: rest for peer, part in unsent.items() if (rest := _send_some(peer, part))}
            if not unsent or time.monotonic() >= deadline:
                return
            time.sleep(_SEND_AGAIN_SECONDS)

    def close(self) -> None:
        self._selector.close()
        for one in (self._listener, *self._unread, *self._counted, *self._repeats):
            one.close()

    def _accept(self) -> None:
        if len(self._unread) + len(self._counted) + len(self._repeats) >= self._most_connections:
            self._close_one()
        with suppress(OSError):
            peer = self._listener.accept()[0]
            peer.setblocking(False)
            self._selector.register(peer, selectors.EVENT_READ, peer)
            self._unread[peer] = Reader(self._key)

    def _close_one(self) -> None:
        """The oldest that is least likely a node's. A node whose connection is closed sends its report again."""
        unsigned = next((peer for peer, reader in self._unread.items() if not reader.is_signed), None)
        if self._repeats and not unsigned:
            self._repeats.pop(0).close()
            return
        peer = unsigned or next(iter(self._unread))
        self._stop_reading(peer)
        peer.close()

    def _read(self, peer: socket.socket) -> None:
        reader = self._unread[peer]
        try:
            if not reader.read(peer):
                return
            self._take(peer, reader.value)
        except (OSError, BadMessage):
            self._stop_reading(peer)
            peer.close()
            return
        self._stop_reading(peer)
        with suppress(OSError):
            peer.send(self._receipt)

    def _take(self, peer: socket.socket, report: Any) -> None:
        rank = report.get("rank") if isinstance(report, dict) else None
        if type(rank) is not int or not 0 < rank < self._nodes:
            raise BadMessage
        if rank in self.reports:
            # It may be the same node after a lost connection, so it gets the verdict too.
            self._repeats.append(peer)
        else:
            self.reports[rank] = self._parse(rank, report.get("message"))
            self._counted.append(peer)

    def _stop_reading(self, peer: socket.socket) -> None:
        self._selector.unregister(peer)
        del self._unread[peer]


def _send_some(peer: socket.socket, data: memoryview) -> memoryview | None:
    """Gives what is still to be sent."""
    try:
        return data[peer.send(data) :]
    except BlockingIOError:
        return data
    except OSError:
        return None


def _allow_connections(nodes: int) -> int:
    """Gives how many may be open. Each node holds one until all are there."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = min(hard, nodes + _SPARE_CONNECTIONS + _OTHER_FILES)
    if files < nodes + _OTHER_FILES:
        raise ReproError(f"the check of {nodes} nodes needs more than {hard} open files; raise `ulimit -Hn`")
    if soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return files - _OTHER_FILES


def _listen(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    try:
        listener = socket.create_server(("", port), family=family, backlog=4096, dualstack_ipv6=both)
    except OSError as error:
        raise ReproError(f"cannot listen on port {port}: {error.strerror}; submit the job again") from None
    listener.setblocking(False)
    return listener
