"""For a test of resuming: ending a trainer as a kill would."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import NoReturn

from .options import STOPPED
from .state import Probe

_OTHER_RANKS_SECONDS = 10


def end_as_if_killed(probe: Probe) -> NoReturn:
    """No handler runs and no buffer is written. The status is 0, so that no launcher starts the rank again."""
    folder, launch = probe.options.folder, f"{probe.options.launch}-"

    def count(ending: str) -> int:
        return sum(name.startswith(launch) and name.endswith(ending) for name in os.listdir(folder))

    with suppress(OSError):
        for name in (f"{launch}{os.getpid()}.killed", STOPPED):
            os.close(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT, 0o666))
        # A rank whose peer has gone would fail in the middle of its step.
        deadline = time.monotonic() + _OTHER_RANKS_SECONDS
        while count(".killed") < count(".steps") and time.monotonic() < deadline:
            time.sleep(0.01)
    os._exit(0)
