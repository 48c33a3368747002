"""A record's log, with the times at which its parts arrived."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from repro.plan.secrets import blank_tokens

_TIME_STEP_SECONDS = 0.02
# Scripts set their secrets near the start.
_ERASED_BYTES = 16 << 20
# The search for tokens follows behind the writing, so that it never slows a trainer's output.
_SEARCHED_AT_ONCE, _MOST_BLOCKS_BEHIND, _LONGEST_LINE = 1 << 20, 8, 1 << 14


class LogFile:
    def __init__(self, folder: Path, mode: int, warn: Callable[[OSError], None]) -> None:
        self._log, self._times = (
            os.open(folder / name, os.O_RDWR | os.O_CREAT, mode) for name in ("log.txt", "log.times")
        )
        self._warn, self._lock = warn, threading.Lock()
        self._size, self._noted, self._is_open = 0, 0.0, True
        self._searched = 0

    @property
    def size(self) -> int:
        return self._size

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
                self._size = max(self._size - (1 << 16), min(self._size, 1 << 12))
                with suppress(OSError):
                    os.ftruncate(self._log, self._size)

    def erase(self, secret: bytes) -> None:
        """For a value that was printed before it was known as a secret."""
        with self._lock, suppress(OSError):
            start = os.pread(self._log, min(self._size, _ERASED_BYTES), 0)
            if secret in start:
                os.pwrite(self._log, start.replace(secret, b"*" * len(secret)), 0)

    def blank_tokens(self, is_last: bool = False) -> None:
        """In what has arrived since the last call."""
        start = self._searched
        if start and self._size - start > _MOST_BLOCKS_BEHIND * _SEARCHED_AT_ONCE:
            self._searched = self._size - _LONGEST_LINE
            return
        with suppress(OSError):
            block = (
                os.pread(self._log, min(_SEARCHED_AT_ONCE, self._size - start), start) if start < self._size else b""
            )
            # A line that is still being written may end in half a token.
            end = max(block.rfind(b"\n"), block.rfind(b"\r"), len(block) - _LONGEST_LINE) + 1
            block = block if is_last else block[:end]
            self._searched += len(block)
            if (blanked := blank_tokens(block)) != block:
                with self._lock:
                    os.pwrite(self._log, blank_tokens(os.pread(self._log, len(blanked), start)), start)

    def close(self) -> None:
        for _ in range(_MOST_BLOCKS_BEHIND + 1):
            self.blank_tokens()
        self.blank_tokens(is_last=True)
        with self._lock:
            self._is_open, self._size = False, 0
            for fd in (self._log, self._times):
                with suppress(OSError):
                    os.close(fd)
