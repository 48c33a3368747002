"""The differences between two plans' launches, by meaning."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from repro.compat.numbers import is_same_number
from repro.diff.commands import meaning
from repro.diff.configs import config_differences
from repro.masking.secret_names import read_name
from repro.masking.secrets import MASK
from repro.plan import Launch, Plan, ScriptEnd
from repro.plan.masking import reference
from repro.plan.portable import portable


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
    differences: list[Difference] = []
    for place, left, right in paired_launches(a, b):
        differences += (Difference(place, *found) for found in command_differences(left, right))
        differences += (Difference(place, *found) for found in config_differences(left, right))
    differences += _of_masked_values(a, b)
    if a.script and b.script:
        differences += _of_the_scripts(a.script, b.script)
    return differences


def _of_masked_values(a: Plan, b: Plan) -> Iterator[Difference]:
    """Two plans that were just made still have them. A credential lets a run start, and does not change it."""
    if len(a.launches) != len(b.launches):
        return
    for (place, left, right), *whole in zip(paired_launches(a, b), a.launches, b.launches, strict=True):
        shown, others = (_settings(launch) if launch else {} for launch in (left, right))
        first, second = map(_settings, whole)
        for name, value in shown.items():
            is_masked = MASK in value or reference(name.removeprefix("env ")) in value
            if not is_masked or value != others.get(name) or read_name(name.rpartition(" ")[2]).hint == "strong":
                continue
            if value not in (first.get(name), second.get(name)) and first.get(name) != second.get(name):
                yield Difference(place, name, value, f"{value} (another value)")


def _of_the_scripts(a: ScriptEnd, b: ScriptEnd) -> Iterator[Difference]:
    """What one side does not cover, as an older golden its effects, is no difference."""
    if a.exit_status != b.exit_status:
        yield Difference(None, "exit status", str(a.exit_status), str(b.exit_status))
    if {a.fails_with_its_trainer, b.fails_with_its_trainer} == {True, False}:
        old, new = ("fails the script" if one.fails_with_its_trainer else "goes unnoticed" for one in (a, b))
        yield Difference(None, "a failed trainer", old, new)
    if a.effects is None or b.effects is None:
        return
    for tag, a0, a1, b0, b1 in SequenceMatcher(None, a.effects, b.effects, autojunk=False).get_opcodes():
        if tag != "equal":
            yield from (Difference(None, kind, text, None) for kind, _, text in map(_split, a.effects[a0:a1]))
            yield from (Difference(None, kind, None, text) for kind, _, text in map(_split, b.effects[b0:b1]))


def _split(effect: str) -> tuple[str, str, str]:
    return effect.partition(": ")


def paired_launches(a: Plan, b: Plan) -> Iterator[tuple[int | None, Launch | None, Launch | None]]:
    """In their portable form, each pair with its number where there are several."""
    left, right = portable(a).launches, portable(b).launches
    several = max(len(left), len(right)) > 1
    return ((number if several else None, *pair) for number, pair in enumerate(_paired(left, right), 1))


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


def command_differences(left: Launch | None, right: Launch | None) -> Iterator[tuple[str, str | None, str | None]]:
    if not (left and right):
        yield "command", shlex.join(left.argv) if left else None, shlex.join(right.argv) if right else None
        return
    a, b = _settings(left), _settings(right)
    for name in {**a, **b}:
        if a.get(name) != b.get(name) and not is_same_number(a.get(name) or "", b.get(name) or ""):
            yield name, a.get(name), b.get(name)
