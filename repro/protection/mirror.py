"""A stand-in for the file system, for where there is no overlay: a path's place in it is `root` followed by the path.

It starts as copies of the workdir's small files and links to all else. A link is replaced before a write through it.
Each held-back command loads this module, so it imports little.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from repro.compat.paths import is_under
from repro.errors import ReproError

MOST_ENTRIES = 100_000
# Of a folder above the workdir, such as /home.
MOST_NEIGHBOURS = 3000
_MOST_COPIED, _MOST_IN_A_TREE = 2000, 500
_COPIED_BYTES, _CODE_BYTES = 1 << 16, 1 << 20
# Programs write these anew, so a large one is left out.
LOG_ENDINGS = (".log", ".out", ".err")
SHARED_MEMORY = "/dev/shm"


class Mirror:
    def __init__(self, root: str, writable: Iterable[str]) -> None:
        """`writable` are the real folders that take writes as they are."""
        self.root, self.writable = root, tuple(writable)

    def create(self, workdir: str) -> str:
        """Gives the workdir's place."""
        os.mkdir(self.root, 0o700)
        os.makedirs(self.root + workdir, exist_ok=True)
        folder = workdir
        while folder != "/":
            folder = os.path.dirname(folder)
            with suppress(OSError):
                _link(_entries(folder, MOST_NEIGHBOURS), self.root + folder)
        _fill(workdir, self.root + workdir)
        return os.path.normpath(self.root + workdir)

    def entry(self, path: str) -> str:
        """Where to make, rename or delete it."""
        folder, name = os.path.split(path)
        return self.folder(path) if name in ("", ".", "..") else os.path.join(self.folder(folder or "."), name)

    def folder(self, path: str, fills: bool = False) -> str:
        """Where to write inside it. `fills` is for a folder that programs will run in."""
        real = os.path.realpath(path)
        if self._takes_writes(real):
            return real
        if real == SHARED_MEMORY:
            return self._shared_memory()
        parent, name = os.path.split(os.path.join(os.getcwd(), path).rstrip("/"))
        if name in ("", ".", ".."):
            return self.root if real == "/" else self.folder(real, fills)
        place = os.path.join(self.folder(parent or "/"), name)
        if not (os.path.islink(place) and os.path.isdir(place)):
            return place
        if self._takes_writes(target := os.path.realpath(place)) or not is_under(place, self.root):
            return self.folder(target, fills)
        _replace_link(place, target, fills)
        return place

    def file(self, path: str, keeps_content: bool = True) -> str:
        """Where to change it."""
        place = self.entry(path)
        if os.path.isdir(place):
            return self.folder(place)
        target = os.path.realpath(place)
        if target != place and (self._takes_writes(target) or not is_under(place, self.root)):
            return self.file(target, keeps_content)
        if os.path.isfile(place) and (target != place or os.stat(place).st_nlink > 1):
            draft = f"{place}.{os.getpid()}"
            shutil.copy2(place, draft) if keeps_content else open(draft, "w").close()
            os.replace(draft, place)
        elif target != place and not os.path.exists(target):
            os.unlink(place)
        return place

    def current(self, path: str) -> str:
        """Where to read an absolute path, which a held-back command may have made or changed."""
        place = self.root + path
        if not path.startswith("/") or self._takes_writes(path) or os.path.realpath(place) != os.path.normpath(place):
            return path
        is_own = os.path.isfile(place) or (os.path.isdir(place) and not os.path.exists(path))
        return place if is_own else path

    def _shared_memory(self) -> str:
        """Its parent takes writes, and so has no place here yet."""
        for real in ("/dev", SHARED_MEMORY):
            if os.path.islink(self.root + real):
                _replace_link(self.root + real, real, False)
        return self.root + SHARED_MEMORY

    def _takes_writes(self, real: str) -> bool:
        return is_under(real, self.root) or is_open(real, self.writable)


def is_open(real: str, writable: Iterable[str]) -> bool:
    """Tell whether a write really takes place there. /dev is open for its devices, and not for the files in memory."""
    return any(is_under(real, one) and not (one == "/dev" and is_under(real, SHARED_MEMORY)) for one in writable)


def _replace_link(place: str, target: str, fills: bool) -> None:
    draft = f"{place}.{os.getpid()}"
    entries = _all_entries(target)
    os.mkdir(draft)
    _fill(target, draft) if fills else _link(entries, draft)
    try:
        os.unlink(place)
        os.rename(draft, place)
    except OSError:
        # Another command of the script was quicker.
        shutil.rmtree(draft)


def _fill(source: str, place: str) -> None:
    """A tree is copied whole or linked whole, since `os.walk` would pass over a link inside it."""
    entries = _all_entries(source)
    room = _MOST_COPIED - len(entries)
    for entry in sorted(entries, key=lambda entry: entry.name) if room > 0 else ():
        if entry.name.startswith("."):
            continue
        with suppress(OSError):
            tree = list(islice(_tree(entry), _MOST_IN_A_TREE + 1))
            if len(tree) <= min(_MOST_IN_A_TREE, room + 1):
                room -= len(tree) - 1
                for member in tree:
                    _copy(member, os.path.join(place, member.path.removeprefix(source).lstrip("/")))
    _link(entries, place)


def _tree(entry: os.DirEntry[str]) -> Iterator[os.DirEntry[str]]:
    yield entry
    if _is_copied_folder(entry):
        for inner in _entries(entry.path, _MOST_IN_A_TREE):
            yield from _tree(inner)


def _is_copied_folder(entry: os.DirEntry[str]) -> bool:
    is_plain = entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", "__pycache__"))
    return is_plain and not os.path.exists(f"{entry.path}/pyvenv.cfg")


def _copy(entry: os.DirEntry[str], place: str) -> None:
    """Through a link, a program's own path would lead it back to the real folder."""
    limit = _CODE_BYTES if entry.name.endswith((".py", ".sh")) else _COPIED_BYTES
    if _is_copied_folder(entry):
        os.mkdir(place)
    elif entry.is_file(follow_symlinks=False) and entry.stat().st_size <= limit and os.access(entry, os.R_OK):
        shutil.copy2(entry, place)
    else:
        _link([entry], os.path.dirname(place))


def _link(entries: Iterable[os.DirEntry[str]], place: str) -> None:
    for entry in entries:
        if not (entry.name.endswith(LOG_ENDINGS) and entry.is_file()):
            with suppress(FileExistsError):
                os.symlink(entry.path, os.path.join(place, entry.name))


def _entries(folder: str, most: int) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return list(islice(entries, most))


def _all_entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        entries = _entries(folder, MOST_ENTRIES + 1)
    except PermissionError:
        return []
    if len(entries) > MOST_ENTRIES:
        raise ReproError(f"{folder} has over {MOST_ENTRIES:,} entries, too many to protect here; pass --in-place", 2)
    return entries
