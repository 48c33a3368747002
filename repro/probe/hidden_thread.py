"""A thread for what must go on while the trainer waits. `threading` does not list it, and it takes no signal."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from _thread import start_new_thread
from contextlib import suppress
from time import sleep
from typing import Callable, Sequence

_LOOK_SECONDS = 0.1


def start_hidden_thread(looks: Sequence[Callable[[], None]]) -> None:
    """Call each of them several times a second, for as long as this process lives."""
    pid = os.getpid()

    def serve() -> None:
        while os.getpid() == pid:
            sleep(_LOOK_SECONDS)
            for look in looks:
                with suppress(Exception):
                    look()

    # A signal that came to this thread would not wake the trainer's.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        start_new_thread(serve, ())
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
