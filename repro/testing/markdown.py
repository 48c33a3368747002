"""The goldens of a run as Markdown, for a pull request. A user's text stands only in code spans."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from repro.report.markdown import code
from repro.settings import TEST_NAMES
from repro.testing.results import Change, Result, Status

# GitHub takes 1 MiB for a step's summary.
_MOST_LINES, _MOST_NAMED = 1500, 20


def summary(
    results: Sequence[Result], not_run: Sequence[str], unreached: Mapping[str, list[int]], lost: Sequence[str]
) -> str:
    counts = Counter(result.status for result in results)
    counts[Status.NOT_JUDGED] += len(not_run)
    told = ", ".join(f"{counts[status]} {status.value}" for status in Status if counts[status])
    unjudged = (f"- {code(one.name)}: {code(one.reason)}" for one in results if one.status is Status.NOT_JUDGED)
    lines = [
        "## Launch goldens",
        "",
        f"{told or 'No golden was tested'}.",
        *_section("Not judged", [*unjudged, *(f"- {code(name)}: its test did not run" for name in not_run)]),
        *_changes(results),
        *_section("New goldens", (f"- {code(one.name)}" for one in results if one.status is Status.NEW)),
        *_section("Launch lines that no golden reaches", (_unreached(*pair) for pair in unreached.items())),
        *_section("Goldens that have lost their script", (f"- {code(path)}" for path in lost)),
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["", f"{len(lines) - _MOST_LINES} more lines are left out; pytest's output has them."]
    return "\n".join(lines) + "\n"


def _changes(results: Sequence[Result]) -> Iterator[str]:
    """A change of a config that several scripts read stands once."""
    readers: dict[Change, dict[str, None]] = {}
    for result in results:
        for change in (one for one in result.changes if one.is_of_a_config):
            readers.setdefault(change._replace(launch=None), {})[result.name] = None
    shared = {change: list(names) for change, names in readers.items() if len(names) > 1}
    yield from _section("Shared configs", (f"{_line(one)}, for {_some(names)}" for one, names in shared.items()))
    for result in results:
        own = (_line(change) for change in result.changes if change._replace(launch=None) not in shared)
        yield from _section(code(result.name), own)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    body = list(lines)
    return ["", f"### {title}", "", *body] if body else []


def _line(change: Change) -> str:
    old, new = ("absent" if one is None else code(one) if one else "present" for one in (change.old, change.new))
    launch = f"launch {change.launch}: " if change.launch else ""
    return f"- {launch}{code(change.name)}: {old} → {new}"


def _unreached(path: str, lines: list[int]) -> str:
    return f"- {code(path)}: {', '.join(map(str, lines))}"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(code, names[:_MOST_NAMED])) + more


def of_trainings(tests: Iterable[Sequence[str]]) -> str:
    """Each test has its launch's name, its own, its status and its message."""
    lines = []
    for launch, own in groupby(
        sorted(tests, key=lambda test: (test[0], TEST_NAMES.index(test[1]))), lambda test: test[0]
    ):
        lines += ["", f"## Tests of {code(launch)}", ""]
        for _, name, status, message in own:
            first, *more = message.splitlines() or [""]
            lines.append(f"- **{name}** {status}: {code(first)}")
            lines += (f"  - {code(line.strip())}" for line in (more if status != "passed" else ()) if line.strip())
    return "".join(f"{line}\n" for line in lines)
