"""The smoke trainer of pglbox. The real one can only start warm, which is not a resume."""

from __future__ import annotations

from typing import TYPE_CHECKING

from repro.launch.trainers.family import Family, Resuming

if TYPE_CHECKING:
    from repro.launch.job import Job


class PglboxSmoke(Family):
    names = r"^repro\.smoke\.pglbox$"

    def resuming(self, job: Job, checkpoint: str) -> Resuming | None:
        return Resuming(("-o", "resume=1"))


FAMILY = PglboxSmoke()
