"""Copying a program's output to the terminal and its log, as it comes."""

from __future__ import annotations

import fcntl
import itertools
import os
import select
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from repro import messages
from repro.errors import ReproError
from repro.plan.secrets import MASK, SHORTEST_MASKED

_CHUNK_BYTES = 1 << 16
_PIPE_BYTES = 1 << 20
_STDOUT = 1


class Redactor:
    """Masks secrets in a stream, also across chunks. It holds back only what may be the start of one."""

    def __init__(self, secrets: Iterable[str]) -> None:
        wanted = {os.fsencode(secret) for secret in secrets if len(secret) >= SHORTEST_MASKED}
        self._secrets = sorted(wanted, key=len, reverse=True)
        self.held = b""

    def feed(self, chunk: bytes) -> bytes:
        if not self._secrets:
            return chunk
        data = self.held + chunk
        for secret in self._secrets:
            if secret in data:
                data = data.replace(secret, MASK.encode())
        cut = min(_start_of_partial(data, secret) for secret in self._secrets)
        self.held = data[cut:]
        return data[:cut]


def _start_of_partial(data: bytes, secret: bytes) -> int:
    start = data.find(secret[0], max(0, len(data) - len(secret) + 1))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[0], start + 1)
    return start if start >= 0 else len(data)


class Tee:
    """A destination that fails is dropped, so that neither a closed pager nor a full disk ends the training."""

    def __init__(self, log: str, secrets: Iterable[str]) -> None:
        self._log = log
        self._redactor = Redactor(secrets)
        self._log_fd = _open_log(log)
        self._destinations = [self._log_fd, _STDOUT]

    def drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            with suppress(OSError, AttributeError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            while chunk := os.read(pipe.fileno(), _CHUNK_BYTES):
                self._write(self._redactor.feed(chunk))
        self._write(self._redactor.held)
        with suppress(OSError):
            os.close(self._log_fd)

    def _write(self, data: bytes) -> None:
        for fd in tuple(self._destinations):
            try:
                _write_all(fd, data)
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


def _open_log(path: str) -> int:
    """An earlier run's log moves to the first free `path.N`."""
    try:
        if os.path.isfile(path) and not os.path.islink(path):
            os.rename(path, next(name for n in itertools.count(1) if not os.path.lexists(name := f"{path}.{n}")))
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    except OSError as error:
        raise ReproError(f"cannot write the log {path}: {error.strerror}; make its folder writable") from None
