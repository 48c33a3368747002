"""Reading what a launch adds to a file that its script sent its output to."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from repro.masking.redactor import Redactor, Secrets

_CHUNK_BYTES = 1 << 18


class Follower:
    def __init__(self, path: str, secrets: Secrets) -> None:
        self._path, self._redactor, self._position = path, Redactor(secrets), 0
        with suppress(OSError):
            self._position = os.path.getsize(path)

    def copy_to(self, keep: Callable[[bytes], None], is_last: bool = False) -> None:
        with suppress(OSError), open(self._path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A later launch may have started the file afresh.
            self._position = file.seek(self._position if self._position <= size else 0)
            while self._position < size and (chunk := file.read(_CHUNK_BYTES)):
                # Half a line would be joined to one of another file.
                if not is_last and len(chunk) < _CHUNK_BYTES:
                    chunk = chunk[: max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1]
                    size = 0
                self._position = file.seek(self._position + len(chunk))
                keep(self._redactor.feed(chunk))
        if is_last:
            keep(self._redactor.rest())
