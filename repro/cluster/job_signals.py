"""Taking a job's USR1 and USR2 from its batch shell to each node's run.

srun would send them to every process, and so kill bash and torchrun. A run passes them to those that handle them.
"""

from __future__ import annotations

import os
import re
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

VARIABLE, NAMES = "REPRO_SIGNAL_FILE", ("USR1", "USR2")
_POLL_SECONDS = 1


def aimed(option: str) -> str:
    """sbatch's `--signal`: these two go to the batch shell, and one that stops the run to every process."""
    found = re.fullmatch(r"(?i)(?:([RB]{1,2}):)?((?:SIG)?(\w+)(?:@.*)?)", option)
    if not found:
        return option
    is_passed_on = found[3].upper() in (*NAMES, str(signal.SIGUSR1.value), str(signal.SIGUSR2.value))
    flags = "R" * ("R" in (found[1] or "").upper()) + "B" * is_passed_on
    return f"{flags}:{found[2]}" if flags else found[2]


def follow_signals(path: str) -> None:
    """The batch shell adds a line to that file for each."""

    def follow() -> None:
        seen = 0
        while True:
            time.sleep(_POLL_SECONDS)
            with suppress(OSError):
                names = [name for name in Path(path).read_text().split() if name in NAMES]
                for name in names[seen:]:
                    os.kill(os.getpid(), signal.Signals[f"SIG{name}"])
                seen = len(names)

    threading.Thread(target=follow, daemon=True).start()
