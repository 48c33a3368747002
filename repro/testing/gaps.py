"""What a project's goldens leave open: launch lines that none reaches, and goldens that have lost their script."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from repro.compat.paths import is_under
from repro.settings import Settings
from repro.testing.cases import LAUNCHES, Case
from repro.testing.results import Result
from repro.trace.script_commands import launches_in


def unreached_lines(results: Sequence[Result], cases: Sequence[Case], settings: Settings) -> dict[str, list[int]]:
    """Return, by file, the first line of each launch that no golden reaches."""
    reached: dict[str, set[int]] = {os.path.realpath(case.path): set() for case in cases if case.path.suffix != ".toml"}
    for path, line in (place for result in results for place in result.reached):
        reached.setdefault(os.path.realpath(path), set()).add(line)
    missing = {}
    for path in sorted(path for path in reached if is_under(path, str(settings.root))):
        launches = launches_in(path, settings.launchers)
        if lines := sorted({one.lines.start for one in launches if reached[path].isdisjoint(one.lines)}):
            missing[os.path.relpath(path, settings.root)] = lines
    return missing


def lost_goldens(cases: Collection[Case], settings: Settings) -> Iterator[str]:
    """Yield those that no script or named launch is held to any more."""
    folder, used = settings.root / settings.goldens, {case.golden for case in cases}
    for path in sorted(set(folder.rglob("*.json")) - used):
        if _was_of_a_case(path, folder):
            yield os.path.relpath(path, settings.root)


def _was_of_a_case(path: Path, folder: Path) -> bool:
    """The goldens of test functions may lie in the same folder."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        target = json.loads(path.read_bytes())["target"]
        return path == folder / f"{target}.json" or path.is_relative_to(folder / LAUNCHES)
    return False
