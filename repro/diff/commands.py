"""A command line by its meaning: its programs, its trainer, and each flag and Hydra key with its value."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Sequence
from itertools import groupby

from repro.launch.argv import Argument
from repro.launch.command import CommandLine
from repro.launch.roles import role_of

# A diff has lines of its own under these, and `trainer=gpu` is a common key.
_OWN_NAMES = ("program", "trainer", "arguments", "directory", "log", "background", "command")


def meaning(argv: Sequence[str]) -> dict[str, str]:
    """Each setting's name and its value as text. A switch has an empty value."""
    command = CommandLine(argv, {})
    programs = [word for starter in command.starters for word in starter.words]
    settings = {"program": " ".join(programs or argv[:1])}
    if command.trainer and programs:
        settings["trainer"] = command.trainer
    for starter in command.starters:
        name = os.path.basename(starter.words[0]) if starter.words[0] in argv[:1] else starter.launcher.name
        # Launchers take both spellings of a flag; a trainer may not.
        flags = _flags((option.name, option.values) for option in starter.options)
        for flag, value in flags.items():
            key = f"{name} {flag}"
            settings[key] = f"{settings[key]}, then {value}" if key in settings else value
    if body := command.body:
        assignments = [f"{name}={shlex.quote(value)}" for name, value in body.variables.items()]
        settings["rest of the shell text"] = " ".join([*assignments, *body.rest])
    if command.other_programs:
        settings["further programs"] = shlex.join(command.other_programs)
    return settings | _of_arguments(command.arguments)


def _of_arguments(arguments: Sequence[Argument]) -> dict[str, str]:
    positional = [argument.words[0] for argument in arguments if argument.kind == "positional"]
    flags, keys = [], {}
    for argument in arguments:
        if argument.kind == "key":
            keys[argument.name + " (key)" * (argument.name in _OWN_NAMES)] = _key_value(argument)
        elif argument.inner_keys and role_of(argument.name) is None:
            # As in Paddle's `-o a=1 -o b=2`. The last of a repeated key wins.
            keys |= {f"{argument.spelling} {key.name}": _key_value(key) for key in argument.inner_keys}
        elif argument.kind == "flag":
            flags.append((argument.spelling, argument.values))
    return ({"arguments": shlex.join(positional)} if positional else {}) | _flags(flags) | keys


def _key_value(key: Argument) -> str:
    return shlex.quote("".join(key.values)) + (f" (as {key.spelling})" if key.spelling != key.name else "")


def _flags(uses: Iterable[tuple[str, Sequence[str]]]) -> dict[str, str]:
    order: list[str] = []
    values: dict[str, list[str]] = {}
    for name, given in uses:
        order.append(name)
        values.setdefault(name, []).append(shlex.join(given))
    flags = {name: ", then ".join(text for text, _ in groupby(texts)) for name, texts in values.items()}
    for negation in [name for name in flags if name.startswith(("--no-", "--no_")) and f"--{name[5:]}" in flags]:
        pair = (f"--{negation[5:]}", negation)
        flags[f"last of {' and '.join(pair)}"] = [name for name in order if name in pair][-1]
    return flags
