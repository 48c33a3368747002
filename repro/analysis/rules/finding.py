"""What a rule finds, and the code of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

ERROR, WARNING = "error", "warning"
# A rule's file is named after its code.
CODES = (
    "replicas-diverge",
    "ranks-share-data",
    "workers-repeat",
    "epochs-repeat",
    "not-in-optimizer",
    "no-gradient",
    "no-update",
    "gradients-not-cleared",
    "clipped-before-unscale",
    "schedule-ends-early",
    "wrong-mode",
    "loss-broadcasts",
    "weights-not-loaded",
    "saved-weights-differ",
)


class Finding(NamedTuple):
    message: str
    fix: str
    evidence: str
    # An error is what no correct trainer can show.
    severity: str = WARNING
    # The first step that shows it, and the trainer's line.
    step: int | None = None
    rank: int | None = None
    line: str | None = None
    tensors: Sequence[str] = ()
    # It is filled in for the rule.
    code: str = ""

    def lines(self) -> Iterator[str]:
        place = [f"step {self.step}" if self.step else "", "" if self.rank is None else f"rank {self.rank}"]
        where = ", ".join(filter(None, place))
        yield f"{f'{self.line}: ' if self.line else ''}{self.severity}: {self.message} [{self.code}]"
        yield f"    evidence: {self.evidence}" + (f" ({where})" if where else "")
        yield f"    fix: {self.fix}"


class NotApplicable(Exception):
    """The run does not show what a rule needs. Its text says what."""
