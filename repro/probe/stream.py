"""The files that a process appends its events to, one JSON object on each line."""

from __future__ import annotations

import errno
import json
import os
from typing import Any

# Every rank has streams of its own.
_SHARE_OF_THE_FREE, _CHECKED_BYTES = 0.01, 1 << 15


class Stream:
    """It is made at the first event."""

    def __init__(self, path: str) -> None:
        self._path, self._descriptor, self._inode = path, -1, -1
        self._checked_at = 0

    def write(self, event: dict[str, Any]) -> None:
        if (size := self.size()) - self._checked_at > _CHECKED_BYTES:
            self._checked_at, disk = size, os.statvfs(self._path)
            if disk.f_blocks and size > disk.f_bavail * disk.f_frsize * _SHARE_OF_THE_FREE:
                raise OSError(errno.ENOSPC, "the disk is nearly full, and the job needs what is left")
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
