"""Before a launch, every node tells node 0 what it is about to start, and hears whether they all agree."""

from __future__ import annotations

import json
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from repro import messages
from repro.compat.allocation import Allocation
from repro.errors import ReproError

MESSAGE_LIMIT_BYTES = 4 << 20
_SEND_SECONDS, _RETRY_SECONDS, _NOTE_SECONDS = 10, 0.2, 30

# From each rank's message to the answer for all.
Judge = Callable[[Mapping[int, Any]], Any]


def check_with_nodes(allocation: Allocation, round_: int, message: Any, judge: Judge, seconds: float) -> Any:
    """`round_` counts the job's checks."""
    name, deadline = f"{allocation.job} {round_}", time.monotonic() + seconds
    if allocation.rank:
        return _report(allocation, {"check": name, "rank": allocation.rank, "message": message}, deadline)
    return _collect(allocation, name, message, judge, deadline)


def _collect(allocation: Allocation, name: str, own: Any, judge: Judge, deadline: float) -> Any:
    told, peers = {0: own}, []
    with ExitStack() as stack:
        listener = stack.enter_context(_listener(allocation))
        while len(told) < allocation.nodes and (left := deadline - time.monotonic()) > 0:
            listener.settimeout(min(left, _NOTE_SECONDS))
            try:
                peer = stack.enter_context(listener.accept()[0])
            except TimeoutError:
                messages.note(f"repro: waiting for {_absent(allocation, told)}")
                continue
            # What is not of this job, such as a port scan, is no reason to fail.
            with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
                peer.settimeout(_SEND_SECONDS)
                said = _receive(peer)
                if said["check"] == name and said["rank"] in range(1, allocation.nodes):
                    told[said["rank"]] = said["message"]
                    peers.append(peer)
                    continue
            peer.close()
        is_whole = len(told) == allocation.nodes
        answer = (
            {"verdict": judge(told)}
            if is_whole
            else {"failure": f"{_absent(allocation, told)} did not come to its launch"}
        )
        for peer in peers:
            with suppress(OSError):
                peer.sendall(json.dumps(answer).encode() + b"\n")
    return _verdict(answer)


def _listener(allocation: Allocation) -> socket.socket:
    import resource

    # Each node holds a connection until all are there.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < allocation.nodes + 256:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, allocation.nodes + 256), hard))
    both = socket.has_dualstack_ipv6()
    try:
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(("", allocation.node_check_port), family=family, backlog=4096, dualstack_ipv6=both)
    except OSError as error:
        raise ReproError(
            f"cannot listen on port {allocation.node_check_port}: {error.strerror}; submit the job again"
        ) from None


def _absent(allocation: Allocation, told: Mapping[int, Any]) -> str:
    return messages.some([host for rank, host in enumerate(allocation.hosts) if rank not in told], most=8)


def _report(allocation: Allocation, said: Mapping[str, Any], deadline: float) -> Any:
    address, failure = (allocation.master, allocation.node_check_port), "no answer"
    while (left := deadline - time.monotonic()) > 0:
        try:
            with socket.create_connection(address, min(left, _SEND_SECONDS)) as host:
                host.sendall(json.dumps(said).encode() + b"\n")
                host.settimeout(left + _SEND_SECONDS)
                return _verdict(_receive(host))
        except (OSError, ValueError) as error:
            # Node 0 may not have started, and a pod's name appears only with the pod.
            failure = getattr(error, "strerror", None) or "no answer"
            time.sleep(_RETRY_SECONDS)
    raise ReproError(
        f"cannot reach node 0 at {address[0]}, port {address[1]}: {failure}; --node-check-timeout waits longer"
    )


def _receive(connection: socket.socket) -> Any:
    with connection.makefile("rb") as reader:
        return json.loads(reader.readline(MESSAGE_LIMIT_BYTES))


def _verdict(answer: Mapping[str, Any]) -> Any:
    if "failure" in answer:
        raise ReproError(f"{answer['failure']}; see that node's log, or wait longer with --node-check-timeout")
    return answer.get("verdict")
