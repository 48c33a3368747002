"""The strongest level: every write succeeds, and goes to a layer on a disk above the real files."""

from __future__ import annotations

import errno
import json
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from repro.compat.paths import is_under
from repro.protection.mirror import SHARED_MEMORY, is_open
from repro.trace.sandbox import kernel, namespaces
from repro.trace.sandbox.kernel import BIND, MOVE, PRIVATE, READ_ONLY, RECURSIVE, UNBINDABLE
from repro.trace.sandbox.view import View

_INDEX = "layers.json"
_MOST_SOCKETS = 200
# A container with a network of its own has these mounted, and does not list them.
_OF_NVIDIA = ("/run/nvidia-persistenced/socket", "/run/nvidia-fabricmanager/socket", "/tmp/nvidia-mps/control")


def enter(scratch: Path, workdir: str, home: str, writable: Sequence[str], needs_workdir: bool) -> bool:
    """Return whether the workdir takes writes. Raise OSError where it cannot enter, or that is needed and false."""
    namespaces.unshare(namespaces.NEW_MOUNTS)
    # Also the root of a rootless container has only some of the machine's users.
    is_unprivileged = Path("/proc/self/uid_map").read_text().split() != ["0", "0", str(2**32 - 1)]
    kernel.call("mount", None, "/", None, RECURSIVE | PRIVATE, None)
    own = "userxattr" if is_unprivileged else "redirect_dir=on,metacopy=off"
    # Without `volatile`, the end of the run would wait for the whole disk to be synced.
    view = View(scratch, (f"{own},volatile", own))
    kernel.call("mount", view.root, view.root, None, BIND, None)
    kernel.call("mount", None, view.root, None, UNBINDABLE, None)
    view.show_entries("/")
    for folder in sorted({home, workdir}):
        if not is_under(folder, "/dev"):
            view.make_writable(folder)
    view.lock_binds()
    for path in sorted(writable):
        _open(view, path)
        if path == "/dev":
            _cover_shared_memory(view, scratch)
        if path == "/dev" and is_under(workdir, path):
            view.overlay(workdir)
    for path in _sockets(writable):
        with suppress(OSError):
            _open(view, path)
    is_covered = is_under(workdir, *view.overlaid) and not (is_unprivileged and _is_foreign(workdir))
    if not view.overlaid or (needs_workdir and not is_covered):
        raise OSError(errno.EINVAL, f"cannot mount an overlay on {workdir}")
    (scratch / _INDEX).write_text(json.dumps({"/": view.root, **view.overlaid}))
    if os.path.isdir(view.root + str(scratch)):
        kernel.call("mount", "tmpfs", view.root + str(scratch), "tmpfs", READ_ONLY, None)
    # After a plain chroot, the kernel would refuse a container runtime its namespaces.
    os.chdir(view.root)
    kernel.call("mount", ".", "/", None, MOVE, None)
    os.chroot(".")
    os.chdir(workdir)
    return is_covered


def layers_in(scratch: Path) -> dict[str, str]:
    """Each real folder, with the one that holds what was written under it."""
    index = scratch / _INDEX
    return dict(json.loads(index.read_text())) if index.exists() else {}


def _open(view: View, path: str) -> None:
    place = view.root + path
    if os.path.isdir(path):
        os.makedirs(place, exist_ok=True)
    elif not os.path.lexists(place):
        Path(place).touch()
    kernel.call("mount", path, place, None, BIND | RECURSIVE, None)


def _cover_shared_memory(view: View, scratch: Path) -> None:
    """Its layer lies in memory too, since a device can pin only that. It is gone with the run."""
    if os.path.isdir(SHARED_MEMORY) and not os.path.islink(SHARED_MEMORY):
        disk, layers = os.statvfs(SHARED_MEMORY), scratch / "shared-memory"
        layers.mkdir()
        kernel.call("mount", "tmpfs", str(layers), "tmpfs", 0, f"size={disk.f_blocks * disk.f_frsize}")
        if not view.overlay(SHARED_MEMORY, layers) and not view.overlay(SHARED_MEMORY):
            raise OSError(errno.EINVAL, f"cannot mount an overlay on {SHARED_MEMORY}")


def _sockets(writable: Sequence[str]) -> list[str]:
    """Through an overlay, no daemon answers: neither munge, nor sssd, nor NVIDIA's."""
    found = []
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        paths = {os.fsdecode(line[line.find(b" /") + 1 : -1]) for line in table if b" /" in line}
        for path in sorted(map(os.path.realpath, {*paths, *_OF_NVIDIA})):
            with suppress(OSError):
                if stat.S_ISSOCK(os.stat(path).st_mode) and not is_open(path, writable):
                    found.append(path)
    return found[:_MOST_SOCKETS]


def _is_foreign(folder: str) -> bool:
    """In a user namespace, an overlay cannot change a file of another user or group."""
    status = os.stat(folder)
    return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
