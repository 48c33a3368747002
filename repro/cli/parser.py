"""The argument parser of a command."""

from __future__ import annotations

import argparse
from typing import NoReturn

from repro.cli.main import COMMANDS
from repro.errors import ReproError

CANNOT_JUDGE = 2


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(f"repro {command}", description=COMMANDS[command.split()[0]], allow_abbrev=False)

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
    """Seconds, from `90m`, `12h`, `30d` or `2w`."""
    unit = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}.get(text[-1:].lower())
    if not unit or not text[:-1].replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 12h or 30d")
    return float(text[:-1]) * unit
