"""Telling the data folders that we filled from those that hold the user's files."""

from __future__ import annotations

import hashlib
import os
import shutil
from pathlib import Path

from repro.compat.files import walk
from repro.errors import ReproError

OWN_PREFIX = ".repro-"
_MARKER = f"{OWN_PREFIX}source"


class DataFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(os.path.realpath(path))
        self._marker = self.path / _MARKER
        if self.path.exists() and not self.path.is_dir():
            raise ReproError(f"{path} is a file, but a folder is needed there; move it away")

    def entries(self) -> list[Path]:
        return (
            [entry for entry in self.path.iterdir() if not entry.name.startswith(OWN_PREFIX)]
            if self.path.exists()
            else []
        )

    def is_ours(self) -> bool:
        return self._marker.exists()

    def is_filled_from(self, source: str) -> bool:
        return self.is_ours() and self._marker.read_text() == _digest(source) and bool(self.entries())

    def mark(self, source: str | None) -> None:
        """Record that all that is here now came from `source`; None where it did not arrive whole."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._marker.write_text(_digest(source) if source else "")

    def check_replaceable(self, overwrite: bool, workdir: str | None = None) -> None:
        for precious in filter(None, (workdir, os.path.expanduser("~"))):
            if Path(os.path.realpath(precious)).is_relative_to(self.path):
                raise ReproError(
                    f"refusing to replace {self.path}, which holds {precious}; give the data a folder of its own"
                )
        if not overwrite and (found := self._users_file()):
            raise ReproError(
                f"{self.path} would be replaced, but repro did not write {found}. "
                "Move it away, or pass --overwrite-data to replace a graph's folder"
            )

    def clear(self) -> None:
        for entry in self.entries():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()

    def _users_file(self) -> str | None:
        """Anything in a folder without our marker, and anything added or changed since we wrote the marker."""
        marked_at = self._marker.stat().st_mtime_ns if self.is_ours() else -1
        for entry in self.entries():
            for path, info in [(str(entry), entry.lstat())] if entry.is_symlink() else walk(entry):
                if info.st_ctime_ns > marked_at:
                    return path
        return None


def _digest(source: str) -> str:
    """A URL may hold a password."""
    return hashlib.sha256(os.fsencode(source)).hexdigest()
