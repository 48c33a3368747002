"""Parsing an upstream trainer's flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import NoReturn

from repro.errors import ReproError


class Parser(argparse.ArgumentParser):
    def __init__(self, recipe: str) -> None:
        # An abbreviation would slip past the recipe, which redirects output flags by their names.
        super().__init__(prog=f"the {recipe} smoke trainer", allow_abbrev=False)

    def add_all(self, kind: Callable[[str], object], **defaults: object) -> None:
        for name, default in defaults.items():
            self.add_argument("--" + name.replace("_", "-"), type=kind, default=default)

    def error(self, message: str) -> NoReturn:
        raise ReproError(f"{self.prog}: {message}", 2)


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def non_negative_number(text: str) -> float:
    if not float(text) >= 0:
        raise ValueError(text)
    return float(text)
