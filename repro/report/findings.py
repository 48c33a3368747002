"""The silent faults of a recorded run, for `repro show`, the report and the end of a run."""

from __future__ import annotations

from pathlib import Path

from repro.analysis.rules.finding import Finding
from repro.analysis.rules.search import search
from repro.record.model import Run
from repro.settings import load_settings


def findings_of(run: Run) -> list[Finding]:
    if not (run.first.probe.streams or run.first.probe.before_a_step):
        return []
    ignored = [code.lower() for code in load_settings(Path(run.summary["workdir"] or ".")).ignore]
    return list(search(run, ignored).found)
