"""A second tree of this machine's files, in which a write goes to a layer above them or is refused."""

from __future__ import annotations

import itertools
import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from repro.compat.paths import is_under
from repro.trace.sandbox import kernel
from repro.trace.sandbox.kernel import BIND, NO_DEV, NO_EXEC, NO_SUID, READ_ONLY, RECURSIVE, REMOUNT

# Each entry of a rebuilt folder costs a mount.
_MOST_ENTRIES, _DEEPEST = 64, 4
# An overlay on one of these is refused, or mounts and then gives stale handles.
_NO_LOWER_LAYERS = ("lustre", "gpfs", "panfs", "dpc")


class View:
    def __init__(self, scratch: Path, options: Sequence[str]) -> None:
        """The layers are made in `scratch`. An overlay gets the first of the `options` that the kernel takes."""
        self._mount_points, self._scratch, self._options = _mount_points(), scratch, options
        self._numbers = itertools.count()
        self._bound: list[str] = []
        # Each folder with its layer.
        self.overlaid: dict[str, str] = {}
        self.root = f"{scratch}/root"
        os.mkdir(self.root)

    def show_entries(self, folder: str) -> None:
        for entry in os.scandir(folder):
            # What we cannot reach, the script could not reach either.
            with suppress(OSError):
                if entry.is_symlink():
                    os.symlink(os.readlink(entry), self.root + entry.path)
                elif entry.is_dir():
                    os.mkdir(self.root + entry.path)
                    if entry.path not in ("/proc", "/dev"):
                        self._show_folder(entry.path)
                elif entry.is_file():
                    self.bind_file(entry.path)

    def _show_folder(self, folder: str) -> None:
        """An overlay would hide the mounts beneath it, so a folder that has some is rebuilt entry by entry."""
        has_mounts = self._has_mounts(folder)
        if folder != "/sys" and not has_mounts and self.overlay(folder):
            return
        if folder != "/sys" and has_mounts and folder.count("/") <= _DEEPEST and _is_small(folder):
            self.show_entries(folder)
        else:
            self._bind(folder)

    def make_writable(self, folder: str) -> None:
        """An overlay cannot write beneath another user's folder, so the user's own get overlays of their own."""
        with suppress(OSError):
            places = [str(place) for place in (*reversed(Path(folder).parents), folder)]
            free = [place for place in places if place != "/" and not self._has_mounts(place)]
            own = [place for place in free if os.stat(place).st_uid == os.geteuid()]
            for place in dict.fromkeys((*own[:1], *free[-1:])):
                if place not in self.overlaid:
                    os.makedirs(self.root + place, exist_ok=True)
                    self.overlay(place)

    def _has_mounts(self, folder: str) -> bool:
        return any(point.startswith(f"{folder}/") for point in self._mount_points)

    def lock_binds(self) -> None:
        """A bind leads to the real files. If a reachable one stays writable, this level fails."""
        bound = tuple(f"{self.root}{path}/" for path in self._bound)
        overlaid = {self.root + path for path in self.overlaid}
        for point in _mount_points():
            if f"{point}/".startswith(bound) and point not in overlaid:
                try:
                    kept = os.statvfs(point).f_flag & (NO_SUID | NO_DEV | NO_EXEC)
                except OSError:
                    continue
                kernel.call("mount", None, point, None, REMOUNT | BIND | READ_ONLY | kept, None)

    def overlay(self, folder: str, scratch: Path | None = None) -> bool:
        mount = max((point for point in self._mount_points if is_under(folder, point)), key=len, default="/")
        if self._mount_points.get(mount) in _NO_LOWER_LAYERS:
            return False
        upper, work = (f"{scratch or self._scratch}/{next(self._numbers)}" for _ in range(2))
        os.mkdir(upper)
        os.chmod(upper, stat.S_IMODE(os.stat(folder).st_mode) | 0o700)
        os.mkdir(work)
        layers = f"lowerdir={_escaped(folder)},upperdir={_escaped(upper)},workdir={_escaped(work)}"
        for options in self._options:
            with suppress(OSError):
                kernel.call("mount", "overlay", self.root + folder, "overlay", NO_SUID | NO_DEV, f"{layers},{options}")
                self.overlaid[folder] = upper
                return True
        return False

    def bind_file(self, path: str) -> None:
        Path(self.root + path).touch()
        self._bind(path)

    def _bind(self, path: str) -> None:
        self._bound.append(path)
        kernel.call("mount", path, self.root + path, None, BIND | RECURSIVE, None)


def _escaped(path: str) -> str:
    return re.sub(r"[,:\\]", r"\\\g<0>", path)


def _is_small(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return len(list(itertools.islice(entries, _MOST_ENTRIES + 1))) <= _MOST_ENTRIES


def _mount_points() -> dict[str, str]:
    """Return each with the type of its file system."""
    lines = (line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {_unescaped(fields[4]): os.fsdecode(fields[fields.index(b"-", 6) + 1]) for fields in lines}


def _unescaped(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), path))
