"""The argument parser of a command."""

from __future__ import annotations

import argparse
import re
from typing import NoReturn

from repro.cli.commands import COMMANDS
from repro.errors import ReproError

CANNOT_JUDGE = 2
_UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(f"repro {command}", description=COMMANDS[command.split()[0]].summary, allow_abbrev=False)
        self._name = command.split()[0]

    def format_help(self) -> str:
        return f"{super().format_help()}\nExample: repro {self._name} {COMMANDS[self._name].example}".rstrip() + "\n"

    def add_format(self) -> None:
        self.add_argument("--format", choices=["text", "json"], default="text")

    def error(self, message: str) -> NoReturn:
        raise ReproError(f"{message}; see `{self.prog} --help`", 2)


def seconds(text: str) -> float:
    if not 0 <= float(text) < 1e9:
        raise ValueError(text)
    return float(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def age(text: str) -> float:
    """Return the seconds of `90min`, `12h`, `30d` or `2w`."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,12})?)([a-z]+)", text.lower())
    if match and match[2] == "m":
        advice = f"write {match[1]}min for minutes, or {30 * float(match[1]):g}d for months"
        raise argparse.ArgumentTypeError(f"{text!r} may mean minutes or months; {advice}")
    if not match or match[2] not in _UNIT_SECONDS:
        raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 90min, 12h, 30d or 2w")
    return float(match[1]) * _UNIT_SECONDS[match[2]]
