"""The files that a process appends its events to, one JSON object on each line."""

from __future__ import annotations

import json
import os
from typing import Any


class Stream:
    """It is made at the first event."""

    def __init__(self, path: str) -> None:
        self._path, self._descriptor, self._inode = path, -1, -1

    def write(self, event: dict[str, Any]) -> None:
        self.size()
        os.write(self._descriptor, json.dumps(event, separators=(",", ":")).encode() + b"\n")

    def size(self) -> int:
        """A program that closes all its descriptors may have given our number to a file of its own."""
        try:
            status = os.fstat(self._descriptor)
            if status.st_ino == self._inode:
                return status.st_size
        except OSError:
            pass
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        status = os.fstat(self._descriptor)
        self._inode = status.st_ino
        return status.st_size
