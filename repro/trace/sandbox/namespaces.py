"""The stronger level: own processes, own network, and a view of the files in which writes are thrown away."""

from __future__ import annotations

import fcntl
import itertools
import os
import re
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from repro.trace.sandbox import kernel

WRITE_LIMIT_BYTES = 512 << 20

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_PID, _NEW_NET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_READ_ONLY, _NO_SUID, _NO_DEV, _NO_EXEC, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 2, 4, 8, 32, 4096, 16384, 1 << 18
# Each entry of a rebuilt folder costs a mount.
_MOST_ENTRIES, _DEEPEST = 64, 4


def unshare() -> None:
    """The caller's next child is the first process of the new process table."""
    flags = _NEW_MOUNTS | _NEW_IPC | _NEW_PID | _NEW_NET
    user, group = os.geteuid(), os.getegid()
    try:
        # Root needs no user namespace, and in one it could not read other users' files.
        kernel.call("unshare", flags)
    except PermissionError:
        kernel.call("unshare", flags | _NEW_USER)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)


def enter(session: Path, written: Iterable[str]) -> None:
    """Build the view and move into it. `written` are the folders in which the script most likely writes."""
    kernel.call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    view = _View(session / "view")
    view.show_entries("/")
    view.add_devices()
    for folder in sorted(map(os.path.realpath, written)):
        view.make_writable(folder)
    os.makedirs(view.root + str(session), exist_ok=True)
    kernel.call("mount", str(session), view.root + str(session), None, _BIND, None)
    view.lock_binds()
    # Read-only, since root could otherwise change the host's kernel settings.
    kernel.call("mount", "proc", f"{view.root}/proc", "proc", _READ_ONLY | _NO_SUID | _NO_DEV | _NO_EXEC, None)
    os.chroot(view.root)
    _raise_loopback()


class _View:
    def __init__(self, scratch: Path) -> None:
        self._mount_points = _mount_points()
        scratch.mkdir(exist_ok=True)
        kernel.call(
            "mount", "tmpfs", str(scratch), "tmpfs", _NO_SUID | _NO_DEV, f"size={WRITE_LIMIT_BYTES},nr_inodes=200000"
        )
        self._layers = (f"{scratch}/{number}" for number in itertools.count())
        self._bound: list[str] = []
        self._overlaid: list[str] = []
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
                    self._bind_file(entry.path)

    def _show_folder(self, folder: str) -> None:
        """An overlay would hide the mounts beneath it, so a folder that has some is rebuilt entry by entry."""
        has_mounts = self._has_mounts(folder)
        if folder != "/sys" and not has_mounts and self._overlay(folder):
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
                if place not in self._overlaid:
                    os.makedirs(self.root + place, exist_ok=True)
                    self._overlay(place)

    def _has_mounts(self, folder: str) -> bool:
        return any(point.startswith(f"{folder}/") for point in self._mount_points)

    def add_devices(self) -> None:
        for name in ("null", "zero", "full", "random", "urandom"):
            self._bind_file(f"/dev/{name}")
        for name, target in {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}.items():
            os.symlink(f"/proc/self/fd{target}", f"{self.root}/dev/{name}")
        os.mkdir(f"{self.root}/dev/shm")

    def lock_binds(self) -> None:
        """A bind leads to the real files. If a reachable one stays writable, this level fails."""
        bound = tuple(f"{self.root}{path}/" for path in self._bound)
        overlaid = {self.root + path for path in self._overlaid}
        for point in _mount_points():
            if f"{point}/".startswith(bound) and point not in overlaid:
                try:
                    kept = os.statvfs(point).f_flag & (_NO_SUID | _NO_DEV | _NO_EXEC)
                except OSError:
                    continue
                kernel.call("mount", None, point, None, _REMOUNT | _BIND | _READ_ONLY | kept, None)

    def _overlay(self, folder: str) -> bool:
        upper, work = next(self._layers), next(self._layers)
        os.mkdir(upper, stat.S_IMODE(os.stat(folder).st_mode) | 0o700)
        os.mkdir(work)
        lower = re.sub(r"[,:\\]", r"\\\g<0>", folder)
        options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr"
        try:
            kernel.call("mount", "overlay", self.root + folder, "overlay", _NO_SUID | _NO_DEV, options)
        except OSError:
            return False
        self._overlaid.append(folder)
        return True

    def _bind_file(self, path: str) -> None:
        Path(self.root + path).touch()
        self._bind(path)

    def _bind(self, path: str) -> None:
        self._bound.append(path)
        kernel.call("mount", path, self.root + path, None, _BIND | _RECURSIVE, None)


def _is_small(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return len(list(itertools.islice(entries, _MOST_ENTRIES + 1))) <= _MOST_ENTRIES


def _mount_points() -> list[str]:
    fields = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return [os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)) for field in fields]


def _raise_loopback() -> None:
    """Scripts bind a port to find a free one."""
    inet, datagram, set_flags, is_up = 2, 2, 0x8914, 1
    handle = kernel.call("socket", inet, datagram, 0)
    fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", is_up))
    os.close(handle)
