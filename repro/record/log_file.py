"""A record's log, with the times at which its parts arrived."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_TIME_STEP_SECONDS = 0.02
# Scripts set their secrets near the start.
_ERASED_BYTES = 16 << 20


class LogFile:
    def __init__(self, folder: Path, mode: int, warn: Callable[[OSError], None]) -> None:
        self._log, self._times = (
            os.open(folder / name, os.O_RDWR | os.O_CREAT, mode) for name in ("log.txt", "log.times")
        )
        self._warn, self._lock = warn, threading.Lock()
        self._size, self._noted, self._is_open = 0, 0.0, True

    def write(self, data: bytes) -> None:
        with self._lock:
            if not self._is_open or not data:
                return
            try:
                if (now := time.time()) - self._noted > _TIME_STEP_SECONDS:
                    self._noted = now
                    os.write(self._times, f"{self._size} {now:.3f}\n".encode())
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(self._log, rest) :]
                self._size += len(data)
            except OSError as error:
                self._is_open = False
                self._warn(error)
                # What is left of the disk goes to the record's status, and to the trainer.
                with suppress(OSError):
                    os.ftruncate(self._log, max(self._size - (1 << 16), min(self._size, 1 << 12)))

    def erase(self, secret: bytes) -> None:
        """For a value that was printed before it was known as a secret."""
        with self._lock, suppress(OSError):
            start = os.pread(self._log, min(self._size, _ERASED_BYTES), 0)
            if secret in start:
                os.pwrite(self._log, start.replace(secret, b"*" * len(secret)), 0)

    def close(self) -> None:
        with self._lock:
            self._is_open, self._size = False, 0
            for fd in (self._log, self._times):
                with suppress(OSError):
                    os.close(fd)
