"""Telling whether the process that a record names is still the same one."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def process_start(pid: int) -> str | None:
    """With the id it names one process, since ids are used again."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
        return None if fields[0] == b"Z" else fields[19].decode()
    return None


def process_table() -> str:
    """Containers may share a host name, but not this."""
    with suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    return ""
