"""All that is shown of one run, as plain data."""

from __future__ import annotations

from typing import Any

from repro.record.failure import first_error
from repro.record.model import Run

LOG_END_LINES = 10


def details_of(run: Run) -> dict[str, Any]:
    has_failed = run.summary["status"] not in ("succeeded", "running", "stopped")
    error = first_error(run) if has_failed else None
    return {
        **run.summary,
        **run.first.provenance,
        "folder": str(run.first.folder),
        "error": error and error._asdict(),
        "log_end": log_end(run, LOG_END_LINES),
    }


def log_end(run: Run, count: int) -> list[str]:
    """Of a progress bar, only its last state."""
    lines = run.first.log_tail(1 << 16)[1].decode(errors="replace").rstrip().split("\n")
    return [line.rstrip("\r").rpartition("\r")[2][:1000] for line in lines[-count:] if line.strip()]
