"""The outer side of a sandbox: it collects the output, enforces the limits, and ends every process."""

from __future__ import annotations

import os
import select
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from repro.trace.sandbox.namespaces import WRITE_LIMIT_BYTES
from repro.trace.sandbox.sandbox_init import Request, become_init

PROCESS_LIMIT = 512
OUTPUT_LIMIT_BYTES = 16 << 20
FILE_LIMIT = 20_000
SLEEP_LIMIT = 1000
LINGER_SECONDS = 2
_CHECK_SECONDS = 0.05


class Unavailable(Exception):
    """This machine does not allow the level. The script has not started."""


class Result(NamedTuple):
    # None where a limit ended the script.
    status: int | None
    stdout: str
    stderr: str
    limit: str | None
    left_running: bool
    # How the two outputs show in /proc.
    terminal: tuple[str, str]


def run_contained(request: Request, level: str, seconds: float) -> Result:
    readers, writers = zip(*(os.pipe() for _ in range(3)), strict=True)
    terminal = (f"pipe:[{os.fstat(readers[0]).st_ino}]", f"pipe:[{os.fstat(readers[1]).st_ino}]")
    with warnings.catch_warnings():
        # The fork takes no lock that another thread could hold.
        warnings.simplefilter("ignore", DeprecationWarning)
        init_pid = os.fork() or become_init(request, level, writers)
    try:
        for fd in writers:
            os.close(fd)
        outputs = {fd: bytearray() for fd in readers}
        limit, left_running = _watch(outputs, init_pid, request.session, seconds)
    finally:
        _end_all(init_pid)
        for fd in readers:
            os.close(fd)
    stdout, stderr, report = (outputs[fd].decode(errors="replace") for fd in readers)
    if report.startswith("unavailable "):
        raise Unavailable(report.splitlines()[0].removeprefix("unavailable "))
    status = int(report.split()[1]) if report.startswith("status ") and not limit else None
    if status is None and not limit:
        limit = "the script killed its own process group"
    return Result(status, stdout, stderr, limit, left_running, terminal)


def _watch(outputs: dict[int, bytearray], group: int, session: Path, seconds: float) -> tuple[str | None, bool]:
    """The limit that was passed, and whether the script left processes running."""
    stdout, stderr, report = outputs.values()
    poller, open_count = select.poll(), len(outputs)
    for fd in outputs:
        poller.register(fd, select.POLLIN)
    began = checked = script_seen = time.monotonic()
    while open_count:
        for fd, _ in poller.poll(_CHECK_SECONDS * 1000):
            outputs[fd] += (chunk := os.read(fd, 1 << 16))
            if not chunk:
                poller.unregister(fd)
                open_count -= 1
        now = time.monotonic()
        script_seen = script_seen if report else now
        if now - script_seen > LINGER_SECONDS:
            return None, True
        if len(stdout) + len(stderr) > OUTPUT_LIMIT_BYTES:
            return f"the script printed over {OUTPUT_LIMIT_BYTES >> 20} MiB; is its output endless?", False
        if now - began > seconds:
            return (
                f"the script did not end in {seconds:g} s; it may loop or wait forever, or need a higher --timeout",
                False,
            )
        if now - checked > _CHECK_SECONDS:
            if sum(1 for _ in _members(group)) > PROCESS_LIMIT:
                return f"the script ran over {PROCESS_LIMIT} processes at once; does it fork in a loop?", False
            if limit := _session_limit(session):
                return limit, False
            checked = time.monotonic()
    return None, False


def _members(group: int) -> Iterator[int]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if os.getpgid(pid) == group:
                yield pid


def _session_limit(session: Path) -> str | None:
    count = size = sleeps = 0
    for folder, _, names in os.walk(session):
        for name in names:
            with suppress(OSError):
                count, size = count + 1, size + os.lstat(f"{folder}/{name}").st_size
                sleeps += name.endswith(".sleep")
    if sleeps > SLEEP_LIMIT:
        return f"the script slept over {SLEEP_LIMIT:,} times; it waits for something that a trace does not bring"
    if count > FILE_LIMIT or size > WRITE_LIMIT_BYTES:
        return f"the script left over {FILE_LIMIT:,} steps or {WRITE_LIMIT_BYTES >> 20} MiB; does it loop?"
    return None


def _end_all(init_pid: int) -> None:
    # It may not have made its group yet.
    for send in (os.killpg, os.kill):
        with suppress(ProcessLookupError):
            send(init_pid, signal.SIGKILL)
    os.waitpid(init_pid, 0)
    deadline = time.monotonic() + LINGER_SECONDS
    with suppress(ProcessLookupError):
        while time.monotonic() < deadline:
            os.killpg(init_pid, 0)
            if all(map(_has_ended, _members(init_pid))):
                break
            time.sleep(0.005)


def _has_ended(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return True
