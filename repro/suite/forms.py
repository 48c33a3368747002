"""The report of a training's tests as text, JSON, JUnit and Markdown."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from repro.analysis.rules.finding import WARNING
from repro.analysis.wording import coverage_document
from repro.messages import counted, printable
from repro.report.markdown import code
from repro.suite.results import Report, Result, Status

_WIDTH = 80


def _counts(report: Report) -> str:
    counts = Counter(result.status for result in report.results)
    told = ", ".join(f"{counts[status]} {status.value}" for status in Status if counts[status])
    seconds = sum(result.seconds for result in report.results)
    if warnings := sum(finding.severity == WARNING for finding in report.findings.found):
        told += f", {counted(warnings, 'warning')}"
    return f"{told} in {seconds:.0f} s, with {counted(report.starts, 'start')} of the trainer"


def _notes(report: Report) -> Iterator[str]:
    yield from report.notes
    if report.findings.found and report.verdict is not Status.FAILED:
        yield "a warning fails the test only under --strict"
    by_reason: dict[str, list[str]] = {}
    for name, reason in report.findings.not_applied.items():
        by_reason.setdefault(reason, []).append(name)
    if by_reason:
        yield "rules that could not apply: " + "; ".join(
            f"{', '.join(names)} ({why})" for why, names in by_reason.items()
        )


def _needs_reading(result: Result) -> bool:
    return bool(result.details) and (result.status is not Status.PASSED or result.name in ("launch", "trains"))


def as_text(report: Report) -> str:
    lines = [f"{result.name:<10}{result.status.value.upper():<10}{result.summary}" for result in report.results]
    for result in filter(_needs_reading, report.results):
        lines += ["", f" {result.name} ".center(_WIDTH, "_"), *result.details]
    lines += ["", *(f"note: {note}" for note in _notes(report))]
    lines += [f"runs: {' '.join(report.runs)}"] if report.runs else []
    return "\n".join(map(printable, [*lines, _counts(report)]))


def _test_document(result: Result) -> dict[str, Any]:
    known = {"name": result.name, "status": result.status.value, "message": result.message, "cause": result.cause}
    return {**known, **coverage_document(result.coverage), "seconds": round(result.seconds, 2)}


def as_json(report: Report) -> str:
    document = {
        "verdict": report.verdict.value,
        "tests": list(map(_test_document, report.results)),
        "starts": report.starts,
        "findings": [finding._asdict() for finding in report.findings.found],
        "not_applied": report.findings.not_applied,
        **coverage_document(report.coverage),
        "notes": report.notes,
        "runs": report.runs,
    }
    return json.dumps(document, indent=2)


def as_markdown(report: Report) -> str:
    lines = [f"## Tests of {code(report.target)}", "", f"{_counts(report)}.", ""]
    for result in report.results:
        lines.append(f"- **{result.name}** {result.status.value}: {code(result.summary)}")
        lines += (
            f"  - {code(line.strip())}" for line in (result.details if _needs_reading(result) else ()) if line.strip()
        )
    return "\n".join([*lines, *(f"- Note: {code(note)}" for note in _notes(report))])


def as_junit(report: Report) -> bytes:
    """A test that could not be judged counts as skipped, unless none could."""
    undecided = "error" if report.verdict is Status.UNDECIDED else "skipped"
    tags = {Status.FAILED: "failure", Status.UNDECIDED: undecided, Status.SKIPPED: "skipped"}
    counts = Counter(tags.get(result.status) for result in report.results)
    totals = {
        "tests": len(report.results),
        "failures": counts["failure"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    top = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        top, "testsuite", {name: str(count) for name, count in totals.items()}, name="repro test"
    )
    for result in report.results:
        names = {"classname": _plain(report.target), "name": result.name, "time": f"{result.seconds:.2f}"}
        case = ElementTree.SubElement(suite, "testcase", names)
        own = {"message": _plain(result.summary)} if result.status in tags else {}
        text = "\n".join(map(_plain, result.message.split("\n")))
        ElementTree.SubElement(case, tags.get(result.status, "system-out"), own).text = text
    return bytes(ElementTree.tostring(top, "utf-8", xml_declaration=True))


def _plain(text: str) -> str:
    """XML allows no control character and no lone surrogate."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


FORMS = {"text": as_text, "json": as_json, "markdown": as_markdown}
