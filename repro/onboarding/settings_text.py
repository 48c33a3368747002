"""Adding the scripts and the named launches to a pyproject.toml, with no change to what it has."""

from __future__ import annotations

import glob
import json
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from itertools import count, groupby

from repro.settings import NamedLaunch

_HEADER = re.compile(r"(?m)^[ \t]*\[[ \t]*tool\.repro[ \t]*\].*\n?")
_PROPOSAL = "# test = { processes = 1 }  # Also train it in pytest: does it train, repeat and resume?\n"


def globs_for(covered: Collection[str], others: Collection[str]) -> list[str]:
    """Return a glob for each top folder, so that a new script there is tested too. `others` must not match."""
    patterns: list[str] = []
    for (top, ending), group in groupby(sorted(covered, key=lambda name: (_kind_of(name), name)), _kind_of):
        names = list(group)
        excluded = sorted(name for name in others if _kind_of(name) == (top, ending))
        if len(excluded) > len(names):
            patterns += map(glob.escape, names)
        else:
            patterns.append(f"{glob.escape(top)}/**/*{ending}" if top else f"*{ending}")
            patterns += (f"!{glob.escape(name)}" for name in excluded)
    # A name that starts with `!` would be read as an exclusion.
    return [f"./{pattern}" if pattern in covered and pattern.startswith("!") else pattern for pattern in patterns]


def _kind_of(name: str) -> tuple[str, str]:
    top, slash, _ = name.partition("/")
    return top if slash else "", name[name.rfind(".") :]


def launches_for(marked: Sequence[tuple[str, tuple[str, ...]]]) -> Iterator[NamedLaunch]:
    """Yield one for each script with its markers, named after its path."""
    taken: set[str] = set()
    for script, marks in marked:
        stem = re.sub(r"[^\w.-]+", "-", script.rpartition(".")[0]).strip("-.")[-180:].lstrip("-.") or "launch"
        name = next(
            one for number in count(1) if (one := f"{stem}-{number}" if number > 1 else stem).lower() not in taken
        )
        taken.add(name.lower())
        yield NamedLaunch(name, (script,), marks=marks)


def with_goldens(text: str, globs: Sequence[str], launches: Sequence[NamedLaunch]) -> str:
    line_end = "\r\n" if "\r\n" in text else "\n"
    scripts = "".join(["scripts = [\n", *(f"    {_quoted(one)},\n" for one in globs), "]\n"]) if globs else ""
    tables = "".join(map(_table_of, launches))
    text += "" if text.endswith("\n") or not text else line_end
    if header := _HEADER.search(text):
        start, end = text[: header.end()], text[header.end() :]
        return start + scripts.replace("\n", line_end) + end + tables.replace("\n", line_end)
    gap = "\n" if text else ""
    return text + f"{gap}[tool.repro]\n{scripts}{tables}".replace("\n", line_end)


def _table_of(launch: NamedLaunch) -> str:
    values = {"name": launch.name, "command": shlex.join(launch.command), "marks": list(launch.marks)}
    lines = (f"{key} = {_quoted(value)}\n" for key, value in values.items())
    return "".join(["\n[[tool.repro.launch]]\n", *lines, _PROPOSAL])


def _quoted(value: object) -> str:
    """JSON's texts and lists are also TOML's."""
    return json.dumps(value, ensure_ascii=False)
