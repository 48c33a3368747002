"""The weaker level, for where namespaces are not allowed: writes are refused, not discarded."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable

from repro.trace.sandbox import kernel

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_SCOPE_SIGNALS, _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b10, 0b11
MOVE_ABI, TRUNCATE_ABI, SIGNAL_SCOPE_ABI = 2, 3, 6


def abi() -> int:
    """Raises OSError where the kernel has no Landlock."""
    try:
        return kernel.call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError as error:
        raise OSError(error.errno, f"this kernel offers no Landlock ({os.strerror(error.errno or 0)})") from None


def confine_signals() -> None:
    """Let us and our descendants signal only each other, and restrict nothing else."""
    attributes = struct.pack("QQQ", 0, 0, _SCOPE_SIGNALS)
    ruleset = kernel.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    try:
        kernel.call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def restrict(writable: Iterable[str], version: int, isolates: bool) -> None:
    """`isolates` also keeps signals and abstract sockets from other processes, where the kernel can."""
    on_files = _WRITE_FILE | (_TRUNCATE if version >= TRUNCATE_ABI else 0)
    on_folders = on_files | _REMOVE_AND_MAKE | (_REFER if version >= MOVE_ABI else 0)
    scopes = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if isolates and version >= SIGNAL_SCOPE_ABI else 0
    attributes = struct.pack("QQQ", on_folders, 0, scopes)
    ruleset = kernel.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path in writable:
        access = on_folders if os.path.isdir(path) else on_files
        place = os.open(path, os.O_PATH)
        kernel.call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", access, place), 0)
        os.close(place)
    kernel.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
