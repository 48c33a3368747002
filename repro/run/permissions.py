"""Setting modes on what a run wrote, and on nothing else."""

from __future__ import annotations

import os
import stat
from collections.abc import Hashable

from repro import messages
from repro.compat.files import walk
from repro.plan import Chmod


class Snapshot:
    """What lay at a step's path before the run."""

    def __init__(self, step: Chmod) -> None:
        self._step = step
        self._before = {_identity(path, info) for path, info in walk(step.path)}

    def apply_to_new(self) -> None:
        for path, info in walk(self._step.path):
            is_folder = stat.S_ISDIR(info.st_mode)
            mode = self._step.dir_mode if is_folder else self._step.file_mode if stat.S_ISREG(info.st_mode) else None
            if mode and _identity(path, info) not in self._before:
                # As chmod(1) does, keep the set-group-id bit that shared project folders pass down.
                inherited = info.st_mode & stat.S_ISGID if is_folder else 0
                try:
                    os.chmod(path, int(mode, 8) | inherited)
                except OSError as error:
                    messages.warn(f"cannot set mode {mode} on {path}: {error.strerror}")


def _identity(path: str, info: os.stat_result) -> Hashable:
    """A folder stays the user's when files are added to it. A file becomes the run's when it is written."""
    return path if stat.S_ISDIR(info.st_mode) else (info.st_ino, info.st_mtime_ns, info.st_size)
