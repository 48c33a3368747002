"""Findings as text, JSON and GitHub annotations."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from repro.check.findings import ERROR, Finding, has_error
from repro.masking.secrets import mask_text
from repro.messages import counted


class Verdict(NamedTuple):
    target: str
    findings: list[Finding]
    # Why the target could not be judged in full.
    unjudged: str | None = None


def exit_status(verdicts: Sequence[Verdict], many: bool) -> int:
    """Among `many`, a script that launches nothing is mostly a helper, and no failure."""
    if any(has_error(verdict.findings) for verdict in verdicts):
        return 1
    return 2 if not many and any(verdict.unjudged and not verdict.findings for verdict in verdicts) else 0


def masked(findings: Iterable[Finding], secrets: Collection[str]) -> list[Finding]:
    return [f._replace(message=mask_text(f.message, secrets), fix=mask_text(f.fix, secrets)) for f in findings]


def _path(finding: Finding, folder: Path) -> str | None:
    return finding.file and finding.file.removeprefix(os.path.join(folder, ""))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _place(finding: Finding, folder: Path) -> str:
    return "".join(f"{part}:" for part in (_path(finding, folder), finding.line) if part) + (
        " " if finding.file else ""
    )


def one_line(finding: Finding, folder: Path) -> str:
    told = f"{finding.message} [{finding.code}]. So {finding.consequence}. Fix: {finding.fix}"
    return _printable(_place(finding, folder) + told)


def as_text(verdicts: Sequence[Verdict], folder: Path) -> str:
    lines, findings = [], _all(verdicts)
    for finding in findings:
        lines += [
            _printable(f"{_place(finding, folder)}{finding.severity}: {finding.message} [{finding.code}]"),
            f"    consequence: {finding.consequence}",
            _printable(f"    fix: {finding.fix}"),
        ]
    unjudged = [verdict for verdict in verdicts if verdict.unjudged]
    lines += [_printable(f"{verdict.target}: not judged in full: {verdict.unjudged}") for verdict in unjudged]
    errors = sum(finding.severity == ERROR for finding in findings)
    count = "No fault found"
    if findings:
        count = f"{counted(errors, 'error')} and {counted(len(findings) - errors, 'warning')}"
    if findings or len(unjudged) < len(verdicts):
        lines.append(count + (f" in {len(verdicts)} scripts." if len(verdicts) > 1 else "."))
    return "\n".join(lines)


def as_json(verdicts: Sequence[Verdict], folder: Path) -> str:
    fields = ("code", "severity", "message", "line", "consequence", "fix")
    findings = [{**{name: getattr(f, name) for name in fields}, "file": _path(f, folder)} for f in _all(verdicts)]
    unjudged = [{"target": verdict.target, "reason": verdict.unjudged} for verdict in verdicts if verdict.unjudged]
    return json.dumps({"findings": findings, "unjudged": unjudged}, indent=2)


def as_github(verdicts: Sequence[Verdict], folder: Path) -> str:
    lines = []
    for finding in _all(verdicts):
        known = {"file": _path(finding, folder), "line": finding.line, "title": finding.code}
        place = ",".join(f"{name}={_escaped(str(value), ':,')}" for name, value in known.items() if value)
        text = f"{finding.message}\nConsequence: {finding.consequence}\nFix: {finding.fix}"
        lines.append(f"::{finding.severity} {place}::{_escaped(text)}")
    notes = (f"{verdict.target}: not judged in full: {verdict.unjudged}" for verdict in verdicts if verdict.unjudged)
    return "\n".join([*lines, *(f"::notice::{_escaped(note)}" for note in notes)])


def _escaped(text: str, more: str = "") -> str:
    return "".join(f"%{ord(char):02X}" if char in f"%\r\n{more}" else char for char in text)


def _all(verdicts: Sequence[Verdict]) -> list[Finding]:
    """Scripts that share a file share its findings."""
    return list(dict.fromkeys(finding for verdict in verdicts for finding in verdict.findings))


FORMATS = {"text": as_text, "json": as_json, "github": as_github}
