"""Copying a program's output to the terminal and its logs, as it comes."""

from __future__ import annotations

import fcntl
import itertools
import os
import re
import select
import subprocess
import termios
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from repro import messages
from repro.errors import ReproError
from repro.masking.redactor import Redactor, Secrets

_CHUNK_BYTES = 1 << 17
_PIPE_BYTES = 1 << 20
_CATCH_UP_SECONDS = 1
_STDOUT, _STDERR = 1, 2
_COMPLAINT = rb"(?m)^(?:\[rank[0-9]+\]: ?)?Traceback \(most|^W[0-9]{4} [^\n]{0,200}(?:death|closing) signal"


class Logs(NamedTuple):
    """With no `errors`, both streams go to `main` and to our standard output."""

    main: str | None = None
    errors: str | None = None
    appends: bool = False


class Capture:
    """One program's output."""

    def __init__(
        self, logs: Logs, secrets: Secrets, keep: Callable[[bytes], None], is_stopped_on_purpose: Callable[[], bool]
    ) -> None:
        """`keep` gets all of it too. The terminal is spared a launcher's complaint about a stop that we meant."""
        for log in () if logs.appends else filter(None, (logs.main, logs.errors)):
            move_aside(log)
        streams = [(_STDOUT, logs.main), *[(_STDERR, logs.errors)] * bool(logs.errors or not logs.main)]
        self._pumps = [_Pump(_pipe() if log else _like(fd), fd, secrets, keep, log) for fd, log in streams]
        self.stdout, self.stderr = self._pumps[0].writer, self._pumps[-1].writer
        for pump in self._pumps:
            pump.is_stopped_on_purpose = is_stopped_on_purpose

    def start(self) -> None:
        """Once the program has its ends."""
        for pump in self._pumps:
            os.close(pump.writer)
            pump.start()

    def catch_up(self) -> None:
        """Until what has been written is copied, or a moment has passed."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while any(pump.is_behind() for pump in self._pumps) and time.monotonic() < deadline:
            time.sleep(0.001)

    def let_go(self) -> None:
        """Stop once what has been written is copied, though a daemon may still hold the other end."""
        for pump in self._pumps:
            with suppress(BrokenPipeError):
                os.write(pump.waker, b".")

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        for pump in self._pumps:
            pump.join(max(0, deadline - time.monotonic()))
        return not any(pump.is_alive() for pump in self._pumps)

    def close(self) -> None:
        for pump in self._pumps:
            os.close(pump.waker)


def _pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    with suppress(OSError, AttributeError):
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return reader, writer


def _like(fd: int) -> tuple[int, int]:
    """Programs buffer their lines, and draw no progress bar, unless they write to a terminal."""
    if os.isatty(fd):
        with suppress(OSError, termios.error):
            reader, writer = os.openpty()
            settings = termios.tcgetattr(writer)
            settings[1] &= ~termios.OPOST
            termios.tcsetattr(writer, termios.TCSANOW, settings)
            fcntl.ioctl(writer, termios.TIOCSWINSZ, fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8)))
            return reader, writer
    return _pipe()


class _Pump(threading.Thread):
    """A destination that fails is dropped, so that neither a closed pager nor a full disk ends the training."""

    def __init__(
        self,
        ends: tuple[int, int],
        terminal: int,
        secrets: Secrets,
        keep: Callable[[bytes], None],
        log: str | None = None,
    ) -> None:
        super().__init__(daemon=True)
        self._reader, self.writer = ends
        self._woken, self.waker = os.pipe()
        self._is_copying = False
        self.is_stopped_on_purpose: Callable[[], bool] = bool
        self._terminal, self._keep, self._log, self._redactor = terminal, keep, log, Redactor(secrets)
        self._log_fd = _open_log(log) if log else None
        self._destinations = [fd for fd in (self._log_fd, terminal) if fd is not None]

    def is_behind(self) -> bool:
        poller = select.poll()
        poller.register(self._reader, select.POLLIN)
        return self.is_alive() and (bool(poller.poll(0)) or self._is_copying)

    def run(self) -> None:
        poller = select.poll()
        for fd in (self._reader, self._woken):
            poller.register(fd, select.POLLIN)
        # Once we are woken, the pipe holds at most this much of the program's own output.
        left = 2 * _PIPE_BYTES
        while left > 0 and self._reader in (ready := dict(poller.poll())):
            self._is_copying = True
            if not (chunk := self._read()):
                break
            self._write(self._redactor.feed(chunk))
            self._is_copying = False
            left -= len(chunk) if self._woken in ready else 0
        else:
            self._hand_over()
        self._write(self._redactor.rest())
        for own in (self._reader, self._woken, self._log_fd):
            with suppress(OSError, TypeError):
                os.close(own)  # type: ignore[arg-type]

    def _read(self) -> bytes:
        try:
            return os.read(self._reader, _CHUNK_BYTES)
        except OSError:
            # This is how a terminal ends.
            return b""

    def _hand_over(self) -> None:
        """With no reader, a daemon that the script left would die of its next line."""
        with suppress(OSError):
            copy = ["sh", "-c", "exec 3<&0; cat <&3 2>/dev/null &"]
            subprocess.run(
                copy, stdin=self._reader, stdout=self._terminal, stderr=subprocess.DEVNULL, start_new_session=True
            )

    def _write(self, data: bytes) -> None:
        self._keep(data)
        complaint = self.is_stopped_on_purpose() and re.search(_COMPLAINT, data)
        for fd in tuple(self._destinations):
            try:
                _write_all(fd, data[: complaint.start()] if complaint and fd == self._terminal else data)
                if complaint and fd == self._terminal:
                    self._destinations.remove(fd)
            except OSError as error:
                self._destinations.remove(fd)
                if fd == self._log_fd:
                    messages.warn(f"cannot write {self._log}: {error.strerror}; the run goes on without its log")


def _write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])


def move_aside(log: str) -> None:
    """An earlier run's log moves to the first free `log.N`."""
    with _as_message(log):
        if os.path.isfile(log) and not os.path.islink(log):
            os.rename(log, next(name for n in itertools.count(1) if not os.path.lexists(name := f"{log}.{n}")))


def _open_log(log: str) -> int:
    with _as_message(log):
        return os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)


@contextmanager
def _as_message(log: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReproError(f"cannot write the log {log}: {error.strerror}; make its folder writable") from None
