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
        self._path, self._descriptor, self._opened_as = path, -1, ""
        # What this process has written. To ask the file would make each rank wait for an NFS server.
        self.size = self._checked_at = 0

    def write(self, event: dict[str, Any]) -> None:
        if not self._is_open():
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            self._opened_as = os.readlink(f"/proc/self/fd/{self._descriptor}")
        if self.size - self._checked_at > _CHECKED_BYTES:
            self._checked_at, disk = self.size, os.statvfs(self._path)
            if disk.f_blocks and self.size > disk.f_bavail * disk.f_frsize * _SHARE_OF_THE_FREE:
                raise OSError(errno.ENOSPC, "the disk is nearly full, and the job needs what is left")
        self.size += os.write(self._descriptor, json.dumps(event, separators=(",", ":")).encode() + b"\n")

    def whole_size(self) -> int:
        """Return the size with what forked workers have added."""
        return os.fstat(self._descriptor).st_size if self._is_open() else self.size

    def _is_open(self) -> bool:
        """A program that closes all its descriptors may have given our number to a file of its own."""
        try:
            return os.readlink(f"/proc/self/fd/{self._descriptor}") in (self._opened_as, f"{self._opened_as} (deleted)")
        except OSError:
            return False
