"""The differences between two plans' launches, by meaning."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from repro.plan.command_line import meaning
from repro.plan.model import Plan
from repro.plan.portable import portable
from repro.plan.steps import Launch

_FRACTION = r"-?([0-9]{0,30}\.[0-9]{1,30}|[0-9]{1,30}(\.[0-9]{0,30})?[eE][-+]?[0-9]{1,3})"


class Difference(NamedTuple):
    # Counted from 1, where the plans have several.
    launch: int | None
    name: str
    # None where that side lacks the setting.
    a: str | None
    b: str | None

    def __str__(self) -> str:
        a, b = (
            "(absent)" if value is None else value.replace("\n", "\\n") or "(present)" for value in (self.a, self.b)
        )
        return (f"launch {self.launch}: " if self.launch else "") + f"{self.name}: {a} -> {b}"


def compare(a: Plan, b: Plan) -> list[Difference]:
    a, b = portable(a), portable(b)
    several = max(len(a.launches), len(b.launches)) > 1
    differences = []
    for number, (left, right) in enumerate(_paired(a.launches, b.launches), 1):
        place = number if several else None
        if left and right:
            differences += [Difference(place, *found) for found in _differing(_settings(left), _settings(right))]
        else:
            commands = [shlex.join(side.argv) if side else None for side in (left, right)]
            differences.append(Difference(place, "command", *commands))
    if a.script and b.script and a.script.exit_status != b.script.exit_status:
        differences.append(Difference(None, "exit status", str(a.script.exit_status), str(b.script.exit_status)))
    return differences


def _paired(a: Sequence[Launch], b: Sequence[Launch]) -> Iterator[tuple[Launch | None, Launch | None]]:
    """An added launch should not make all those after it differ."""
    if len(a) == len(b):
        yield from zip(a, b, strict=True)
        return
    exact, rough = (
        (lambda launch: str(sorted(_settings(launch).items()))),
        (lambda launch: meaning(launch.argv).get("trainer")),
    )
    for _, a0, a1, b0, b1 in SequenceMatcher(None, [*map(exact, a)], [*map(exact, b)], autojunk=False).get_opcodes():
        left, right = a[a0:a1], b[b0:b1]
        for _, l0, l1, r0, r1 in SequenceMatcher(None, [*map(rough, left)], [*map(rough, right)]).get_opcodes():
            yield from zip_longest(left[l0:l1], right[r0:r1])


def _settings(launch: Launch) -> dict[str, str]:
    env = {
        f"env {change.name}": shlex.quote(change.value) if change.op == "set" else "(unset)" for change in launch.env
    }
    details = {"directory": launch.cwd, "log": launch.log, "background": "yes" if launch.background else None}
    return meaning(launch.argv) | env | {name: value for name, value in details.items() if value}


def _differing(a: Mapping[str, str], b: Mapping[str, str]) -> Iterator[tuple[str, str | None, str | None]]:
    for name in {**a, **b}:
        if a.get(name) != b.get(name) and not is_same_number(a.get(name) or "", b.get(name) or ""):
            yield name, a.get(name), b.get(name)


def is_same_number(a: str, b: str) -> bool:
    """1e-5 is 0.00001. But 1e3 is not 1000, which alone suits a flag for whole numbers, and 1.10 may be a version."""
    return "e" in (a + b).lower() and all(re.fullmatch(_FRACTION, text) for text in (a, b)) and Decimal(a) == Decimal(b)
