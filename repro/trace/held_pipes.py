"""Standing in for the reader of a launch's output, where the signal that stops the job has ended that reader too.

Without it, the first line that a trainer behind `| tee` prints would break off its last checkpoint.
"""

from __future__ import annotations

import os
import select
import stat
from contextlib import suppress

_CHUNK_BYTES = 1 << 16


class HeldPipes:
    def __init__(self) -> None:
        pipes = {os.fstat(fd).st_ino: fd for fd in (1, 2) if _is_a_pipe(fd)}
        # For each of our pipes, a reading end that takes nothing from it while it has another.
        self._readers: dict[int, int] = {}
        self._deserted: set[int] = set()
        self._spare = -1
        for fd in pipes.values():
            self._hold(fd)
        with suppress(OSError):
            errors = f"/proc/{os.getppid()}/fd/2"
            if pipes and os.stat(errors).st_ino not in pipes:
                self._spare = os.open(errors, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK)

    def _hold(self, fd: int) -> None:
        with suppress(OSError):
            self._readers[fd] = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY | os.O_NONBLOCK)

    def look(self, is_stopping: bool) -> None:
        """Call it several times a second. A reader that left with no signal, as `head` does, still breaks the pipe."""
        for fd in list(self._readers):
            if fd not in self._deserted:
                self._check(fd)
            elif not is_stopping:
                os.close(self._readers.pop(fd))
        if is_stopping:
            self._drain()

    def _check(self, fd: int) -> None:
        poller = select.poll()
        poller.register(fd, select.POLLERR)
        os.close(self._readers.pop(fd))
        has_no_reader = poller.poll(0)
        self._hold(fd)
        if has_no_reader:
            self._deserted.add(fd)

    def _drain(self) -> None:
        """Show on the script's standard error what nobody else reads."""
        for fd in self._deserted & self._readers.keys():
            with suppress(OSError):
                while chunk := os.read(self._readers[fd], _CHUNK_BYTES):
                    os.write(self._spare, chunk)


def _is_a_pipe(fd: int) -> bool:
    with suppress(OSError):
        return stat.S_ISFIFO(os.fstat(fd).st_mode)
    return False
