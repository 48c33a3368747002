"""The system calls that Python has no function for."""

from __future__ import annotations

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_CAP_DAC_OVERRIDE, _CAPABILITY_VERSION = 1, 0x20080522
# The flags of mount.
READ_ONLY, NO_SUID, NO_DEV, NO_EXEC, REMOUNT, BIND, MOVE, RECURSIVE = 1, 2, 4, 8, 32, 4096, 8192, 16384
UNBINDABLE, PRIVATE = 1 << 17, 1 << 18


def call(function: str, *arguments: int | str | bytes | None) -> int:
    """Raises OSError, named for the function."""
    converted = (
        ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) if isinstance(a, str) else a for a in arguments
    )
    result = int(getattr(_LIBC, function)(*converted))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def signal_at_parents_death(number: int) -> None:
    call("prctl", _PR_SET_PDEATHSIG, number, 0, 0, 0)


def adopt_orphans() -> None:
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def forbid_new_privileges() -> None:
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def drop_privileges() -> None:
    """For good. Root keeps only its way past file modes, so that it reads what it could read before."""
    forbid_new_privileges()
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    call("capget", ctypes.addressof(header), ctypes.addressof(sets))
    kept = sets[1] & (1 << _CAP_DAC_OVERRIDE) if os.geteuid() == 0 else 0
    sets[:] = [kept, kept, 0, 0, 0, 0]
    call("capset", ctypes.addressof(header), ctypes.addressof(sets))
