"""Files of snapshots, each stored once under the digest of its content."""

from __future__ import annotations

import hashlib
import math
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from repro.record.files import NoRoom, room_in, write_whole
from repro.record.model import Damaged, Record

FOLDER = "objects"
LARGEST_BYTES = 16 << 20
_DIGEST, _DISK_BLOCK_BYTES = r"[0-9a-f]{32}", 4096
# It follows the packed content. Raise the number when the search for secrets learns a new form.
_SEARCHED_BY = b"rules 2"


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
        self._room = room_in(written.parent)

    def has(self, content: bytes) -> bool:
        """Return whether it is stored undamaged, and was searched for secrets by today's rules."""
        name = name_of(digest_of(content))
        for folder in {self._stored, self._written}:
            with suppress(OSError, zlib.error), open(f"{folder}/{name}", "rb") as file:
                unpacker = zlib.decompressobj()
                unpacked = unpacker.decompress(file.read(2 * LARGEST_BYTES), len(content) + 1)
                if unpacked == content and unpacker.unused_data == _SEARCHED_BY:
                    return True
        return False

    def add(self, content: bytes, is_index: bool = False) -> str:
        """The files of one snapshot share their room. Its index comes on top, since without it they are of no use."""
        digest = digest_of(content)
        if self.has(content):
            return digest
        path, packed = self._written / name_of(digest), zlib.compress(content, 1) + _SEARCHED_BY
        if not is_index:
            size = math.ceil(len(packed) / _DISK_BLOCK_BYTES) * _DISK_BLOCK_BYTES
            if size > self._room:
                raise NoRoom
            self._room -= size
        for folder in (self._written, path.parent):
            folder.mkdir(self._modes[0], exist_ok=True)
        write_whole(path, [packed], self._modes[1])
        return digest

    def content(self, digest: str) -> bytes:
        """Return what `add` was given."""
        path = self._written / name_of(digest)
        return zlib.decompress((path if path.exists() else self._stored / name_of(digest)).read_bytes())


def files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield each object with its digest, and nothing else that lies there."""
    for path in folder.glob("??/*"):
        digest = path.parent.name + path.name
        if re.fullmatch(_DIGEST, digest) and path.is_file() and not path.parent.is_symlink():
            yield digest, path


def move_all(folder: Path, stored: Path) -> None:
    """Each object replaces the one in the store, which may be damaged. One that cannot be moved stays."""
    with suppress(OSError):
        mode = folder.stat().st_mode & 0o777
        for digest, path in files_in(folder):
            target = stored / name_of(digest)
            for parent in (stored, target.parent):
                parent.mkdir(mode, exist_ok=True)
            with suppress(FileNotFoundError):
                path.replace(target)
        for emptied in (*folder.iterdir(), folder):
            emptied.rmdir()


def packed(record: Record, owner: object, digest: str) -> bytes:
    """From the record or its archive, else from its store."""
    if not (re.fullmatch(_DIGEST, digest) and str(owner).isdecimal()):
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
