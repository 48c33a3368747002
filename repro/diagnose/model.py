"""A diagnosis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Diagnosis(NamedTuple):
    code: str
    rank: int | None
    step: int | None
    # What happened. It says "likely" where nothing but the wording of an error speaks for it.
    message: str
    evidence: Sequence[str] = ()
    fix: str | None = None
    # A row of the table of known causes, which may be narrower than the code.
    cause: str | None = None

    def lines(self) -> Iterator[str]:
        yield self.message
        yield from (f"  {line}" for line in self.evidence)
        if self.fix:
            yield f"fix: {self.fix}"
