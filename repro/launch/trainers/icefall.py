"""icefall's trainers, whose `--num-epochs` is the last epoch and not a count."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from repro.launch.trainers.family import Family, Fault, Resuming, RowCount

if TYPE_CHECKING:
    from repro.launch.job import Job


class Icefall(Family):
    names = r"(^|/)zipformer/(pre)?train\.py$|^repro\.smoke\.zipformer$"
    in_source = r"(?m)^\s*(from|import) icefall\b"
    signature = ("--exp-dir",)

    def finished(self, job: Job, rows: RowCount) -> Iterator[Fault]:
        first, last = job.settings.number("--start-epoch"), job.settings.number("--num-epochs")
        if first and last and first > last:
            message = f"--start-epoch {first} is past --num-epochs {last}"
            yield Fault(message, job.settings.find("--start-epoch"), "raise --num-epochs, which is the last epoch")

    def resuming(self, job: Job, checkpoint: str) -> Resuming | None:
        if not (saved := re.search(r"/(epoch|checkpoint)-([0-9]+)\.pt$", checkpoint)):
            return None
        start = ("--start-epoch", str(int(saved[2]) + 1)) if saved[1] == "epoch" else ("--start-batch", saved[2])
        # It is the run's own checkpoint, which torch 2.6 and newer would refuse for the pathlib.Path in it.
        is_forbidden = job.environ.get("TORCH_FORCE_WEIGHTS_ONLY_LOAD")
        return Resuming(start, switches=() if is_forbidden else ("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD",))


FAMILY = Icefall()
