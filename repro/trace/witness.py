"""Telling a signal that came to us alone from one that the job has had too.

A terminal, `timeout` and `kill -- -GROUP` signal a whole group, a scheduler every process, and `pkill -f` each one
whose command line fits. The kernel does not say which it was. So an idle shell stands beside the job, in its group and
with its command line, and dies of whatever the job gets.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import os
import time
from contextlib import suppress

from repro.trace.process_tree import ProcessTree

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# Schedulers send these to ask for a checkpoint.
CHECKPOINT_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
FORWARDED = (*STOP_SIGNALS, *CHECKPOINT_SIGNALS, signal.SIGALRM, signal.SIGABRT, signal.SIGXCPU)
# A scheduler signals one process after another.
_PATIENCE_SECONDS = 0.2
# So long after the witness died of a signal, ours is still the same one.
_SAME_SECONDS = 1


class Witness:
    def __init__(self, argv: list[str], tree: ProcessTree) -> None:
        self._argv, self._tree, self._group = argv, tree, os.getpgrp()
        self._reader, self._writer = os.pipe()
        self._seen_at: dict[int, float] = {}
        self._asked_at: dict[int, float] = {}
        self._start()

    def _start(self) -> None:
        self._pid = 0
        argv = ["sh", "-c", "ulimit -c 0; read _", "signal-witness", *self._argv]
        streams = [(os.POSIX_SPAWN_DUP2, self._reader, 0), (os.POSIX_SPAWN_CLOSE, 1), (os.POSIX_SPAWN_CLOSE, 2)]
        group = {} if os.getpgrp() == self._group else {"setpgroup": self._group}
        # With no witness, every signal is passed on.
        with suppress(OSError):
            self._pid = os.posix_spawn(
                "/bin/sh",
                argv,
                {},
                file_actions=streams,
                setsigmask=(),
                setsigdef=FORWARDED,
                **group,  # type: ignore[arg-type]
            )
            self._tree.others.add(self._pid)

    def look(self) -> int:
        """Return the signal that the job has had since the last look, or 0."""
        pid, status = os.waitpid(self._pid, os.WNOHANG) if self._pid else (0, 0)
        if not pid:
            return 0
        self._tree.others.discard(pid)
        self._pid = 0
        if not os.WIFSIGNALED(status):
            return 0
        self._seen_at[os.WTERMSIG(status)] = time.monotonic()
        self._start()
        return os.WTERMSIG(status)

    def has_seen(self, number: int) -> bool:
        """Tell whether the job has had the signal that we have just received."""
        began = self._asked_at[number] = time.monotonic()
        while time.monotonic() - began < _PATIENCE_SECONDS:
            self.look()
            if number in self._seen_at and began - self._seen_at[number] < _SAME_SECONDS:
                return True
            time.sleep(0.002)
        return False

    def is_ahead_of_us(self) -> bool:
        """Tell whether it has just died of a signal that we are yet to receive."""
        recent = {number for number, at in self._seen_at.items() if time.monotonic() - at < _PATIENCE_SECONDS}
        return bool(recent - self._asked_at.keys())

    def close(self) -> None:
        os.close(self._reader)
        os.close(self._writer)
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = 0
