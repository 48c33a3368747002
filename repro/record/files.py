"""Writing a file of the store, which appears whole or not at all, and leaves the disk to the job."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# The log, the snapshot and each other file of a record may take this share of the free space.
_SHARE_OF_THE_DISK = 0.02


class NoRoom(OSError):
    def __init__(self) -> None:
        super().__init__(errno.ENOSPC, "the disk is nearly full, and its free space is left to the job")


def room_in(folder: Path, taken: int = 0) -> int:
    """Return the bytes that one part of a record may take there, of which it has `taken` already."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return sys.maxsize
    # Some network file systems give no sizes.
    return int((disk.f_bavail * disk.f_frsize + taken) * _SHARE_OF_THE_DISK) if disk.f_blocks else sys.maxsize


def write_whole(path: Path, pieces: Iterable[Any], mode: int, is_essential: bool = False) -> None:
    """Each piece is bytes, or an array. Only an essential file is written however little room there is."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    room = sys.maxsize if is_essential else room_in(path.parent)
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            for piece in pieces:
                room -= memoryview(piece).nbytes
                if room < 0:
                    raise NoRoom
                file.write(piece)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int, is_essential: bool = False) -> None:
    write_whole(path, [text.encode(errors="surrogateescape")], mode, is_essential)
