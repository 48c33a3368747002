"""The time from asking a run to stop until its processes are killed."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

from repro.run.observer import DEFAULT_GRACE_SECONDS
from repro.trace.process_tree import ProcessTree

_LONGEST_SAVE_SECONDS, _LOOK_SECONDS = 3600, 1


class Countdown:
    def __init__(self, grace: float | None, tree: ProcessTree) -> None:
        """With no `grace`, the default one begins anew whenever a file that is being written has grown."""
        self._grace, self._tree = grace, tree
        self._began = self._written_at = self._looked = time.monotonic()
        self._sizes: set[tuple[int, int]] = set()

    def is_over(self) -> bool:
        now = time.monotonic()
        if self._grace is not None:
            return now - self._began >= self._grace
        if now - self._looked > _LOOK_SECONDS:
            sizes = {size for pid in self._tree.living() for size in _files_being_written(pid)}
            if sizes - self._sizes:
                self._written_at = now
            self._looked, self._sizes = now, sizes
        return now - self._written_at > DEFAULT_GRACE_SECONDS or now - self._began > _LONGEST_SAVE_SECONDS


def _files_being_written(pid: int) -> set[tuple[int, int]]:
    """Return the inode and the size of each. Logs are left out, since a run that hangs may go on to write them."""
    found = set()
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in links:
            with suppress(OSError):
                # The link's own mode tells how the file was opened.
                is_written = int(link.name) > 2 and os.lstat(link).st_mode & stat.S_IWUSR
                if is_written and link.is_file() and not os.readlink(link).endswith((".log", ".txt", ".out")):
                    found.add((link.stat().st_ino, link.stat().st_size))
    return found
