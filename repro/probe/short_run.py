"""Finding where a test of a long training has seen enough: the ends of two epochs, and two saves."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from .options import LONGEST_SECONDS
from .saves import Saves
from .schema import Update
from .state import Probe

# A training that ends by itself within so many steps and seconds is left to do so.
_ENOUGH_STEPS, _ENOUGH_SECONDS = 60, 5
# However slow it is, it gets two epochs of a loader that was cut.
_LEAST_STEPS = 20
# The other ranks learn of the limit before they reach it, and the last save has steps after it.
_MARGIN = 3


class ShortRun:
    def __init__(self, probe: Probe, saves: Saves) -> None:
        self._path = os.path.join(probe.options.folder, f"{probe.options.launch}.limit")
        self._saves = saves
        self._began = 0.0
        self._epochs = 0

    def find_a_limit(self, update: Update) -> int | None:
        """The first rank that has seen enough sets it for all."""
        self._began = self._began or time.monotonic()
        if update.inputs and update.inputs.begins_an_epoch and update.inputs.samples:
            self._epochs += 1
        if self._has_seen_enough(update.step):
            with suppress(FileExistsError):
                os.symlink(str(update.step + _MARGIN), self._path)
        return int(os.readlink(self._path)) if os.path.islink(self._path) else None

    def _has_seen_enough(self, step: int) -> bool:
        seconds = time.monotonic() - self._began
        if step >= _LEAST_STEPS and seconds > LONGEST_SECONDS:
            return True
        has_all = len(self._saves.steps_with_states) > 1 and self._epochs not in (1, 2)
        return has_all and (step >= _ENOUGH_STEPS or seconds > _ENOUGH_SECONDS)
