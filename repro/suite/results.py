"""What the tests of one training have found."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from repro.analysis.rules.search import Findings
from repro.analysis.verdict import Coverage


class Status(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    UNDECIDED = "undecided"
    SKIPPED = "skipped"


class Result(NamedTuple):
    name: str
    status: Status
    # One sentence; then each cause and its fix.
    summary: str
    details: Sequence[str] = ()
    coverage: Coverage = Coverage()
    cause: str | None = None
    seconds: float = 0

    @property
    def message(self) -> str:
        return "\n".join([self.summary, *self.details])


class Report(NamedTuple):
    target: str
    results: Sequence[Result]
    findings: Findings
    # How often the trainer was started, and the ids of the runs that are kept.
    starts: int
    runs: Sequence[str]
    # What was cut short, and what the protection could not cover.
    notes: Sequence[str]

    @property
    def verdict(self) -> Status:
        if any(result.status is Status.FAILED for result in self.results):
            return Status.FAILED
        has_trained = any(result.status is Status.PASSED and result.name != "launch" for result in self.results)
        return Status.PASSED if has_trained else Status.UNDECIDED

    @property
    def exit_status(self) -> int:
        return {Status.PASSED: 0, Status.FAILED: 1}.get(self.verdict, 2)

    @property
    def coverage(self) -> Coverage:
        """A part counts as compared if one test has compared it."""
        compared = frozenset(part for result in self.results for part in result.coverage.compared)
        left_out = {part: why for result in self.results for part, why in result.coverage.not_compared.items()}
        return Coverage(compared, {part: why for part, why in left_out.items() if part not in compared})
