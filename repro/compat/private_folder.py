"""A folder for our own use during a run. It lies in memory where that has room, since it may hold secrets."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from pathlib import Path

_IN_MEMORY = "/dev/shm"
# With less, the job's own use of it would soon leave us none.
_LEAST_FREE_BYTES = 32 << 20


def private_folder(holds_programs: bool = False) -> Path:
    """Its name starts with a dot, so that a script's `rm -rf /dev/shm/*` passes it by."""
    with suppress(OSError):
        status = os.statvfs(_IN_MEMORY)
        forbids_programs = holds_programs and status.f_flag & os.ST_NOEXEC
        if status.f_bavail * status.f_frsize >= _LEAST_FREE_BYTES and not forbids_programs:
            return Path(tempfile.mkdtemp(prefix=".repro-", dir=_IN_MEMORY)).resolve()
    return Path(tempfile.mkdtemp(prefix=".repro-")).resolve()
