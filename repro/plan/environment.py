"""The environment as operations, so that a Plan means the same on another machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from repro.errors import ReproError

SEARCH_PATHS = frozenset({"PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "PYTHONPATH", "CPATH", "CMAKE_PREFIX_PATH"})
_SHELL_OWN = {"PWD", "OLDPWD", "SHLVL", "RANDOM", "_"}


@dataclass(frozen=True)
class EnvChange:
    op: Literal["set", "unset", "prepend"]
    name: str
    value: str = ""
    # The change waits for this file, which an earlier step may bring.
    if_exists: str | None = None


def is_variable_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def env_override(assignment: str) -> EnvChange:
    name, equals, value = assignment.partition("=")
    if not equals or not is_variable_name(name):
        # What was typed may be a secret, so it is not repeated.
        raise ReproError("--env takes NAME=VALUE, with a name of letters, digits and underscores")
    return EnvChange("set", name, value)


def resulting_values(changes: Iterable[EnvChange], base: Mapping[str, str]) -> dict[str, str | None]:
    """The final value of each changed variable; None where it ends up unset."""
    values: dict[str, str | None] = {}
    for change in changes:
        if change.if_exists and not os.path.exists(change.if_exists):
            continue
        current = values.get(change.name, base.get(change.name))
        if change.op == "unset":
            values[change.name] = None
        elif change.op == "prepend" and current:
            values[change.name] = f"{change.value}:{current}"
        else:
            values[change.name] = change.value
    return values


def apply_changes(changes: Iterable[EnvChange], base: Mapping[str, str]) -> dict[str, str]:
    merged = {**base, **resulting_values(changes, base)}
    return {name: value for name, value in merged.items() if value is not None}


def changes_between(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[EnvChange, ...]:
    """The operations that turn one environment into another. Empty path entries are kept."""
    changes = [EnvChange("unset", name) for name in before if name not in after]
    for name, value in after.items():
        old = before.get(name)
        if value == old:
            continue
        if old and value.endswith(f":{old}"):
            changes.append(EnvChange("prepend", name, value[: -len(old) - 1]))
        else:
            changes.append(EnvChange("prepend" if name in SEARCH_PATHS and not old else "set", name, value))
    return tuple(changes)


def own_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Without those of bash and of our interceptor."""
    return {
        name: value
        for name, value in environ.items()
        if name not in _SHELL_OWN and re.fullmatch(r"(?!_repro_|_REPRO_)\w+", name)
    }
