"""The nodes' check on loopback, beside clients and listeners that are not nodes of the job."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from repro.cluster import node_check
from repro.cluster.node_check import Check
from repro.cluster.signed import LIMIT_BYTES, BadMessage, Reader, signed
from repro.compat.allocation import Allocation
from repro.errors import ReproError
from tests.support.project import wait_until

# What waits this long has hung.
LONG = 40


def text_only(rank, message):
    if not isinstance(message, str):
        raise BadMessage
    return f"{rank}:{message}"


def report(rank, message="other"):
    return json.dumps({"rank": rank, "message": message}).encode()


class Job:
    """Its verdict is each node's message."""

    def __init__(self, port, stack):
        self.address, self._stack = ("127.0.0.1", port), stack
        self.pool = stack.enter_context(ThreadPoolExecutor(400))

    def check(self, rank=0, nodes=2, token="right", round_=1, seconds=LONG):
        hosts = ("127.0.0.1", *(f"n{n}" for n in range(1, nodes)))
        return Check(Allocation("slurm", "1", hosts, rank, self.address[1] - 1), token, round_, seconds)

    def node(self, rank, message="real", **details):
        return self.pool.submit(self.check(rank, **details).errors, message, text_only, list)

    def sign(self, body, purpose="report", **details):
        return signed(self.check(**details).key(purpose), body)

    def client(self, data=b""):
        made = []

        def connects():
            with suppress(ConnectionRefusedError):
                made.append(self._stack.enter_context(socket.create_connection(self.address, LONG)))
            return made

        wait_until(connects)
        with suppress(ConnectionError):
            made[0].sendall(data)
        return made[0]

    def listener(self):
        listener = self._stack.enter_context(socket.create_server(self.address))
        listener.settimeout(LONG)
        return listener

    def accepted(self, listener):
        return self._stack.enter_context(listener.accept()[0])


@pytest.fixture
def job(next_port):
    with ExitStack() as stack:
        yield Job(next_port(), stack)


def assert_verdict(*nodes):
    wanted = [f"{rank}:real" for rank in range(len(nodes))]
    assert [node.result(LONG) for node in nodes] == [wanted] * len(nodes)


def assert_closed(client):
    with suppress(ConnectionError):
        assert client.recv(1) == b""


def trickle(connection, data, node):
    """A byte at a time, until the node has ended."""
    for byte in data:
        if node.done():
            return
        with suppress(ConnectionError):
            connection.send(bytes([byte]))
        time.sleep(0.02)
    pytest.fail("the node outlasted its deadline")


def test_more_nodes_than_spare_connections_all_hear_the_verdict(job):
    assert_verdict(*(job.node(rank, nodes=300) for rank in range(300)))


IGNORED = {
    "another protocol": lambda job: b"GET / HTTP/1.1\r\n" * 20,
    "unsigned": lambda job: report(1, "other" * 30) + b"\n",
    "wrong token": lambda job: job.sign(report(1), token="wrong"),
    "no token": lambda job: job.sign(report(1), token=""),
    "another round": lambda job: job.sign(report(1), round_=2),
    "changed on the way": lambda job: job.sign(report(1)).replace(b"other", b"OTHER"),
    "too large": lambda job: job.sign(report(1, "x" * LIMIT_BYTES)),
    "too deep": lambda job: job.sign(b"[" * 100_000),
    "not JSON": lambda job: job.sign(b"{"),
    "not text": lambda job: job.sign(b"\xff\xfe\xff"),
    "not an object": lambda job: job.sign(b"[1]"),
    "no message": lambda job: job.sign(b'{"rank": 1}'),
    "wrong message": lambda job: job.sign(report(1, 5)),
    **{f"rank {n!r}": lambda job, n=n: job.sign(report(n)) for n in (0, 2, -1, True, 1.0, "1", [1], None)},
}


@pytest.mark.parametrize("case", IGNORED)
def test_node_0_ignores_what_is_not_a_report_of_its_job(job, case):
    first = job.node(0)
    assert_closed(job.client(IGNORED[case](job)))
    assert_verdict(first, job.node(1))


def test_the_first_report_of_a_rank_counts_and_a_repeat_hears_the_verdict(job):
    first = job.node(0, nodes=3)
    earlier = job.client(job.sign(report(1, "real")))
    assert earlier.recv(1)
    repeat = job.client(job.sign(report(1)))
    assert Reader(job.check().key("receipt")).wait(repeat, time.monotonic() + LONG) is None
    last = job.node(2, nodes=3)
    verdict = Reader(job.check().key("verdict")).wait(repeat, time.monotonic() + LONG)
    assert verdict == first.result(LONG) == last.result(LONG) == ["0:real", "1:real", "2:real"]


def test_idle_and_unfinished_clients_do_not_keep_a_node_out(job):
    first, whole = job.node(0), job.sign(report(1))
    clients = [job.client(whole[: (0, 5, -1)[n % 3]]) for n in range(400)]
    assert_closed(clients[0])
    assert_verdict(first, job.node(1))


def test_repeats_do_not_keep_a_node_out(job):
    first = job.node(0, nodes=3)
    for _ in range(400):
        assert job.client(job.sign(report(1, "real"))).recv(1)
    assert job.node(2, nodes=3).result(LONG) == first.result(LONG) == ["0:real", "1:real", "2:real"]


def test_node_0_keeps_its_deadline_while_a_client_trickles(job):
    first = job.node(0, seconds=2)
    trickle(job.client(), job.sign(report(1, "x" * 1000)), first)
    assert "n1 did not reach its launch" in first.result()[0]


def test_a_node_that_does_not_read_a_long_verdict_does_not_hold_up_another(job):
    first = job.node(0, "x" * (LIMIT_BYTES - 100), nodes=3)
    stalled = job.client(job.sign(report(1)))
    assert stalled.recv(1)
    assert job.node(2, nodes=3).result(LONG / 2)[1:] == ["1:other", "2:real"]
    stalled.close()
    assert len(first.result(LONG)) == 3


def test_the_nodes_that_came_hear_which_did_not(job):
    second, first = job.node(1, nodes=3), job.node(0, nodes=3, seconds=3)
    assert second.result(LONG) == first.result(LONG)
    assert first.result()[0].startswith("n2 did not reach its launch")


ANSWERS = {
    "silence": lambda job: b"",
    "another protocol": lambda job: b"HTTP/1.1 400 Bad Request\r\n" * 20,
    "wrong token": lambda job: job.sign(b"null", "receipt", token="x") + job.sign(b"[]", "verdict", token="x"),
    "wrong token after a receipt": lambda job: job.sign(b"null", "receipt") + job.sign(b"[]", "verdict", token="x"),
    "a report sent back": lambda job: job.sign(b"[]") * 2,
    **{
        f"verdict {body[:5].decode()}": lambda job, body=body: job.sign(b"null", "receipt") + job.sign(body, "verdict")
        for body in (b"{}", b"null", b"[1]", b'"a"', b"{", b"[" * 100_000)
    },
}


@pytest.mark.parametrize("case", ANSWERS)
def test_a_node_ignores_a_wrong_answer_and_finds_node_0_later(job, case, monkeypatch):
    monkeypatch.setattr(node_check, "_RECEIPT_SECONDS", 1)
    with job.listener() as listener:
        second = job.node(1)
        connection = job.accepted(listener)
    assert b"right" not in connection.recv(1 << 16)
    with suppress(ConnectionError):
        connection.sendall(ANSWERS[case](job))
    assert_verdict(job.node(0), second)


@pytest.mark.parametrize(("has_receipt", "told"), [(False, "cannot reach node 0"), (True, "node 0's log")])
def test_a_node_keeps_its_deadline_while_the_answer_trickles(job, has_receipt, told):
    listener, second = job.listener(), job.node(1, seconds=2)
    connection = job.accepted(listener)
    connection.sendall(job.sign(b"null", "receipt") * has_receipt)
    trickle(connection, job.sign(b" " * 1000 + b"[]", "verdict" if has_receipt else "receipt"), second)
    with pytest.raises(ReproError, match=told):
        second.result()


def test_a_node_that_cannot_reach_the_first_says_so(job):
    with pytest.raises(ReproError, match=r"cannot reach node 0.*refused"):
        job.node(1, seconds=0.3).result(LONG)


def test_a_taken_port_is_an_error_on_node_0(job):
    job.listener()
    with pytest.raises(ReproError, match="cannot listen on port"):
        job.node(0).result(LONG)


@pytest.mark.parametrize(("message", "told"), [("x" * LIMIT_BYTES, "4 MiB"), (5, "own launch")], ids=["size", "shape"])
def test_a_node_says_when_node_0_would_ignore_its_report(job, message, told):
    with pytest.raises(ReproError, match=told):
        job.node(1, message).result(LONG)


def test_too_few_open_files_for_the_nodes_is_an_error(job, monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (100, 100))
    with pytest.raises(ReproError, match="ulimit"):
        job.node(0, nodes=200).result(LONG)
