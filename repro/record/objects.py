"""Files of snapshots, each stored once under the digest of its content."""

from __future__ import annotations

import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from repro.record.files import write_whole
from repro.record.model import Damaged, Record

FOLDER = "objects"
LARGEST_BYTES = 16 << 20


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def name_of(digest: str) -> str:
    return f"{digest[:2]}/{digest[2:]}"


def own_folder(home: Path) -> Path:
    """Each user has one, so that nobody reads or deletes another's."""
    return home / FOLDER / str(os.getuid())


class Objects:
    def __init__(self, stored: Path, written: Path, modes: tuple[int, int]) -> None:
        """A protected run cannot write to the store, so its new files wait in its record."""
        self._stored, self._written, self._modes = stored, written, modes

    def has(self, digest: str) -> bool:
        return any(os.path.exists(f"{folder}/{name_of(digest)}") for folder in {self._stored, self._written})

    def add(self, content: bytes) -> str:
        if not self.has(digest := digest_of(content)):
            path = self._written / name_of(digest)
            for folder in (self._written, path.parent):
                folder.mkdir(self._modes[0], exist_ok=True)
            write_whole(path, [zlib.compress(content, 1)], self._modes[1])
        return digest


def files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """With their digests."""
    return ((path.parent.name + path.name, path) for path in folder.glob("??/[0-9a-f]*"))


def move_to_the_store(record: Path, stored: Path) -> None:
    """One that cannot be moved is still found in the record."""
    with suppress(OSError):
        mode = (record / FOLDER).stat().st_mode & 0o777
        for digest, path in files_in(record / FOLDER):
            for folder in (stored, (target := stored / name_of(digest)).parent):
                folder.mkdir(mode, exist_ok=True)
            path.unlink() if target.exists() else path.rename(target)
        for folder in (*(record / FOLDER).iterdir(), record / FOLDER):
            folder.rmdir()


def packed(record: Record, owner: object, digest: str) -> bytes:
    """From the record or its archive, else from its store."""
    if not (re.fullmatch(r"[0-9a-f]{32}", digest) and str(owner).isdecimal()):
        raise Damaged(record.folder, "its snapshot has the wrong shape")
    own = f"{FOLDER}/{name_of(digest)}"
    with record.open(own if record.has(own) else f"../../{FOLDER}/{owner}/{name_of(digest)}") as file:
        return file.read(2 * LARGEST_BYTES)


def content_of(record: Record, owner: object, digest: str) -> bytes:
    with suppress(zlib.error):
        content = zlib.decompressobj().decompress(packed(record, owner, digest), LARGEST_BYTES)
        if digest_of(content) == digest:
            return content
    raise Damaged(record.folder, f"the file {digest} of its snapshot does not have its content")
