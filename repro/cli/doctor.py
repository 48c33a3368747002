"""`repro doctor`."""

from __future__ import annotations

import json
import platform
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from repro import __version__, messages
from repro.cli.caller import caller_environ
from repro.cli.parser import Parser
from repro.doctor.machine import Row, examine
from repro.recipes.kit.context import Context

_TITLES = {"devices": "Devices", "frameworks": "Frameworks", "smoke": "With --smoke", "real": "Real trainers"}


def main(argv: list[str]) -> int:
    parser = Parser("doctor")
    parser.add_argument("--workdir", type=Path, default=".", help="the checkout to look for trainers in")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    args = parser.parse_args(argv)
    if not args.workdir.is_dir():
        parser.error(f"--workdir {args.workdir} is not a folder")
    sections = examine(Context(args.workdir.resolve(), caller_environ()))
    if args.format == "json":
        messages.say(json.dumps({key: [row._asdict() for row in rows] for key, rows in sections.items()}, indent=2))
        return 0
    messages.say("\n".join(report_lines(sections)))
    return 0


def report_lines(sections: Mapping[str, list[Row]]) -> Iterator[str]:
    yield f"repro {__version__} in Python {platform.python_version()}, {sys.executable}"
    for key, rows in sections.items():
        yield _TITLES[key]
        yield from (line for row in rows for line in _lines(row))


def _lines(row: Row) -> list[str]:
    first, *rest = filter(None, [row.found, *(f"- {lack}" for lack in row.lacks)])
    return [f"  {row.name:<15}{first}", *(f"{'':<17}{line}" for line in rest)]
