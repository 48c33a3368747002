"""A pytest plugin: ending a run with what its goldens changed, left out and do not reach."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from repro.messages import counted, some
from repro.testing import training
from repro.testing.cases import Case
from repro.testing.goldens import CASES, LEFT_OUT, SETTINGS
from repro.testing.results import PROPERTY, Result, Status

_MOST_LISTED = 30


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--repro-summary", metavar="FILE.md", help="write what the goldens show as Markdown")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """Start again where pytest has taken the summary's file for a test, and has looked for its root from there."""
    words = list(map(str, config.invocation_params.args))
    if "--repro-summary" not in words[:-1] or hasattr(config, "workerinput"):
        return None
    at = words.index("--repro-summary")
    if not (config.invocation_params.dir / words[at + 1]).exists():
        return None
    words[at : at + 2] = ["=".join(words[at : at + 2])]
    return pytest.main(words, list(config.invocation_params.plugins or ()))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    reports = (
        report for outcome in ("passed", "failed", "skipped") for report in terminalreporter.stats.get(outcome, ())
    )
    properties = [pair for report in reports if report.when == "call" for pair in report.user_properties]
    results = sorted(
        (Result.from_data(data) for name, data in properties if name == PROPERTY), key=lambda one: one.name
    )
    settings, cases, path = config.stash[SETTINGS], config.stash[CASES], config.getoption("repro_summary")
    if not (results or cases or path) or config.getoption("collectonly"):
        return
    ran = {result.golden for result in results}
    not_run = [case.name for case in cases if str(case.golden) not in ran]
    unreached: dict[str, list[int]] = {}
    lost: list[str] = []
    # A golden that did not run may reach any line.
    if results and not (not_run or config.getoption("keyword") or config.getoption("markexpr")):
        from repro.testing.gaps import lost_goldens, unreached_lines

        unreached, lost = unreached_lines(results, cases, settings), list(lost_goldens(cases, settings))
    lines = [*_updates(results), *_left_out(config.stash[LEFT_OUT])]
    lines += _listed(
        "launch lines that no golden reaches", [f"{name}: {some(at, 20)}" for name, at in unreached.items()]
    )
    lines += _listed("goldens that have lost their script or given way to a named launch, and can be deleted", lost)
    if path:
        from repro.testing.markdown import of_trainings, summary

        tests = [data for name, data in properties if name == training.PROPERTY]
        lines += _written(
            config.invocation_params.dir / path, summary(results, not_run, unreached, lost) + of_trainings(tests)
        )
    if lines:
        from repro.messages import printable

        terminalreporter.section("repro")
        for line in lines:
            terminalreporter.write_line(printable(line))


def _updates(results: Sequence[Result]) -> Iterator[str]:
    yield from _listed("new goldens", [result.name for result in results if result.status is Status.NEW])
    for result in (one for one in results if one.status is Status.UPDATED):
        yield f"updated the golden of {result.name}" + (":" if result.changes else ", with no change of a setting")
        yield from (f"  {change}" for change in result.changes)


def _left_out(cases: Sequence[Case]) -> Iterator[str]:
    if cases:
        names = some([case.name for case in cases], 3)
        goldens = counted(len(cases), "golden")
        yield f"left out {goldens} outside the given paths: {names}; `pytest --repro-only` runs them"


def _listed(title: str, entries: Sequence[str]) -> list[str]:
    more = [f"  and {len(entries) - _MOST_LISTED} more; --repro-summary has all"] if len(entries) > _MOST_LISTED else []
    return [f"{title}:", *(f"  {entry}" for entry in entries[:_MOST_LISTED]), *more] if entries else []


def _written(path: Path, text: str) -> list[str]:
    """Return a line where it fails."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        return [f"error: cannot write {path}: {error.strerror}"]
    return []
