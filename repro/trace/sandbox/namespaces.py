"""The stronger level: own processes, own network, and a view of the files in which writes are thrown away."""

from __future__ import annotations

import fcntl
import os
import struct
from collections.abc import Iterable
from pathlib import Path

from repro.trace.sandbox import kernel
from repro.trace.sandbox.kernel import BIND, NO_DEV, NO_EXEC, NO_SUID, PRIVATE, READ_ONLY, RECURSIVE
from repro.trace.sandbox.view import View

WRITE_LIMIT_BYTES = 512 << 20

NEW_MOUNTS, _NEW_IPC, _NEW_USER, NEW_PID, _NEW_NET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000


def unshare(flags: int = NEW_MOUNTS | _NEW_IPC | NEW_PID | _NEW_NET) -> None:
    """Take a user namespace too, where that is needed. The caller's next child is the first of a new process table."""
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
    kernel.call("mount", None, "/", None, RECURSIVE | PRIVATE, None)
    scratch = session / "view"
    scratch.mkdir(exist_ok=True)
    kernel.call("mount", "tmpfs", str(scratch), "tmpfs", NO_SUID | NO_DEV, f"size={WRITE_LIMIT_BYTES},nr_inodes=200000")
    view = View(scratch, ["userxattr"])
    view.show_entries("/")
    _add_devices(view)
    for folder in sorted(map(os.path.realpath, written)):
        view.make_writable(folder)
    os.makedirs(view.root + str(session), exist_ok=True)
    kernel.call("mount", str(session), view.root + str(session), None, BIND, None)
    view.lock_binds()
    # Read-only, since root could otherwise change the host's kernel settings.
    kernel.call("mount", "proc", f"{view.root}/proc", "proc", READ_ONLY | NO_SUID | NO_DEV | NO_EXEC, None)
    os.chroot(view.root)
    _raise_loopback()


def _add_devices(view: View) -> None:
    for name in ("null", "zero", "full", "random", "urandom"):
        view.bind_file(f"/dev/{name}")
    for name, target in {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}.items():
        os.symlink(f"/proc/self/fd{target}", f"{view.root}/dev/{name}")
    os.mkdir(f"{view.root}/dev/shm")


def _raise_loopback() -> None:
    """Scripts bind a port to find a free one."""
    inet, datagram, set_flags, is_up = 2, 2, 0x8914, 1
    handle = kernel.call("socket", inet, datagram, 0)
    fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", is_up))
    os.close(handle)
