"""A pytest plugin: the device markers, --require-device, and devices and ports that no other worker has."""

from __future__ import annotations

import fcntl
import itertools
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from repro.devices.detect import probe
from repro.devices.kinds import CPU, KINDS, NPU
from repro.devices.machine import Machine
from repro.devices.visible import visible_ids

# Below the range from which the kernel hands out ports.
_FIRST_PORT, _PORTS_PER_WORKER = 15000, 64
# The variables that select each kind of device that a test holds.
CLAIMED = pytest.StashKey[dict[str, dict[str, str]]]()
# In a test's `user_properties`, which reach the summary also from an xdist worker.
DEVICE_PROPERTY = "repro_device"
_port_turns = itertools.count(os.getpid())


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--require-device",
        action="append",
        default=[],
        choices=list(KINDS),
        help="fail the tests that need this device where it is unusable, in place of skipping them",
    )


def pytest_configure(config: pytest.Config) -> None:
    for name in KINDS:
        config.addinivalue_line("markers", f"{name}: tests for the {name} device")


@pytest.fixture(scope="session")
def machine() -> Machine:
    return Machine()


@pytest.fixture(scope="session")
def workers_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder that all xdist workers of this run share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture
def claim_device(
    request: pytest.FixtureRequest, machine: Machine, workers_folder: Path
) -> Iterator[Callable[..., dict[str, str]]]:
    """`claim_device(name, framework, count)` waits for free devices, and gives the variables that select them."""

    def claim(name: str, framework: str = "torch", count: int = 1) -> dict[str, str]:
        __tracebackhide__ = True
        kind = KINDS[name]
        if kind is CPU:
            return {}
        found = probe(kind, machine, framework)
        if found.lack and name in request.config.getoption("require_device") and not found.unsupported_card:
            pytest.fail(f"--require-device {name}: {found.lack}", pytrace=False)
        if found.lack or len(found.devices) < count:
            pytest.skip(f"{name}: {found.lack or f'needs {count} devices, and {len(found.devices)} are visible'}")
        ids = visible_ids(kind, machine.environ) or [str(index) for index in range(len(found.devices))]
        taken = _lock_some(
            [workers_folder / f"{name}-{index}.lock" for index in range(len(found.devices))], count, locks
        )
        selection = {str(kind.visible_variable): ",".join(ids[index] for index in taken)}
        # HCCL listens on up to 32 ports from its base.
        selection |= {"HCCL_IF_BASE_PORT": str(62000 + 32 * taken[0])} if kind is NPU else {}
        request.node.stash.setdefault(CLAIMED, {})[name] = selection
        request.node.user_properties.append((DEVICE_PROPERTY, name))
        return selection

    with ExitStack() as locks:
        yield claim


@pytest.fixture
def next_port() -> Callable[[], int]:
    """Gives a free port from this worker's own range."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))

    def take() -> int:
        for turn in itertools.islice(_port_turns, _PORTS_PER_WORKER):
            port = _FIRST_PORT + worker * _PORTS_PER_WORKER + turn % _PORTS_PER_WORKER
            with suppress(OSError), socket.socket() as listener:
                listener.bind(("127.0.0.1", port))
                return port
        pytest.fail(f"the {_PORTS_PER_WORKER} ports of worker {worker} are all in use")

    return take


def _lock_some(paths: list[Path], count: int, keep: ExitStack) -> list[int]:
    """All or none, so that two workers cannot each hold half of what they need."""
    while True:
        with ExitStack() as attempt:
            taken = []
            for index, path in enumerate(paths):
                lock = attempt.enter_context(path.open("w"))
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    taken.append(index)
                if len(taken) == count:
                    keep.enter_context(attempt.pop_all())
                    return taken
        time.sleep(0.1)
