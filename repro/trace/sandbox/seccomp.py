"""A system-call filter for what neither namespaces nor Landlock stop."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from repro.trace.sandbox import kernel

# The audit id, and the column in the tables below. The numbers are those of the kernel's unistd headers.
_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_Calls = dict[str, tuple[int, int | None]]

_SOCKET, _SOCKETPAIR, _IOCTL = (41, 198), (53, 199), (16, 29)
# All processes stay in one group, which one signal ends.
_FAKED: _Calls = {"setsid": (112, 157), "setpgid": (109, 154)}
# io_uring does its work without system calls; keyrings belong to the user, not to a namespace.
_ALWAYS: _Calls = {"io_uring_setup": (425, 425), "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219)}
_METADATA: _Calls = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "truncate": (76, 45),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "file_setattr": (469, 469),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
}
_SHARED_MEMORY: _Calls = {
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "semget": (64, 190),
    "semop": (65, 193),
    "semctl": (66, 191),
    "semtimedop": (220, 192),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
}
_SIGNALS: _Calls = {
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "pidfd_send_signal": (424, 424),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
}
_SCHEDULING: _Calls = {"setpriority": (141, 140), "sched_setaffinity": (203, 122), "sched_setscheduler": (144, 119)}
_PRLIMIT = (302, 261)

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_REFUSE = _ERRNO | errno.EACCES
_AF_INET, _AF_INET6, _AF_NETLINK, _SOCK_STREAM = 2, 10, 16, 1
_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x40086602, 0x401C5820
_X32_BIT = 0x40000000
_Instruction = tuple[int, int, int, int]


def install(has_namespaces: bool, signals_are_scoped: bool) -> None:
    audit_id, column = _architecture()
    faked, refused = dict(_FAKED), dict(_ALWAYS)
    if not has_namespaces:
        faked |= _SCHEDULING
        refused |= _METADATA | _SHARED_MEMORY | ({} if signals_are_scoped else _SIGNALS)

    # Other system-call tables, such as the 32-bit one, would pass the numbers by.
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, audit_id), (_RETURN, 0, 0, _REFUSE)]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_BIT), (_RETURN, 0, 0, _REFUSE)]
    for calls, result in ((faked, _ERRNO), (refused, _REFUSE)):
        for numbers in calls.values():
            if (number := numbers[column]) is not None:
                program += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, result)]
    # A Unix socket reaches the host even through a read-only mount, and a datagram pair can send to any path.
    program += _by_argument(_SOCKET[column], 0, (_AF_INET, _AF_INET6, _AF_NETLINK) if has_namespaces else (), _ALLOW)
    program += _by_argument(_SOCKETPAIR[column], 1, (_SOCK_STREAM,), _ALLOW, mask=0xF)
    program += _by_argument(_IOCTL[column], 1, (_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR), _REFUSE)
    program += _by_argument(_PRLIMIT[column], 0, (0,), _ALLOW)
    program.append((_RETURN, 0, 0, _ALLOW))
    _load(program)


def refuse_truncate() -> None:
    """By path, which Landlock lets through before Linux 6.2. An open file can still be truncated."""
    number = _METADATA["truncate"][_architecture()[1]] or 0
    _load([(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _REFUSE), (_RETURN, 0, 0, _ALLOW)])


def _architecture() -> tuple[int, int]:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"seccomp: no filter for {machine}")
    return _ARCHITECTURES[machine]


def _load(program: list[_Instruction]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    set_seccomp, filter_mode = 22, 2
    kernel.call("prctl", set_seccomp, filter_mode, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)


def _by_argument(
    call: int, index: int, values: tuple[int, ...], result: int, mask: int = 0xFFFFFFFF
) -> list[_Instruction]:
    """`result` where the argument has one of the values, and the opposite otherwise."""
    body = [(_LOAD, 0, 0, 16 + 8 * index), (_AND, 0, 0, mask)]
    for value in values:
        body += [(_IF_EQUAL, 0, 1, value), (_RETURN, 0, 0, result)]
    body.append((_RETURN, 0, 0, _REFUSE if result == _ALLOW else _ALLOW))
    return [(_IF_EQUAL, 0, len(body), call), *body]
