"""What a test of a training has found, as lines of text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from repro.analysis.wording import document_of, message_of
from repro.messages import printable
from repro.report.module_table import module_lines
from repro.verify.repeating import Verification


def details_of(found: Verification) -> Iterator[str]:
    """Give the lines that follow the verdict's own."""
    yield from module_lines(found.verdict)
    yield from (f"{'cause' if found.cause else 'note'}: {cause}" for cause in found.causes)
    if found.resume and found.resume.asked:
        step = f"after step {found.resume.step}, " if found.resume.step else ""
        yield f"resumed: {step}with {found.resume.asked}"


def lines_of(found: Verification) -> list[str]:
    runs = " ".join(run.record.id for run in found.runs)
    return list(map(printable, [message_of(found.verdict), *details_of(found), f"runs: {runs}"]))


def verification_document(found: Verification) -> dict[str, Any]:
    resume = found.resume
    return {
        **document_of(found.verdict),
        "cause": found.cause,
        "causes": list(found.causes),
        "runs": [run.record.id for run in found.runs],
        "protection": found.runs[-1].record.summary.get("protection"),
        "resume": resume and {"checkpoint": resume.checkpoint, "step": resume.step, "with": resume.asked},
        "lines": lines_of(found),
    }
