"""A command line by its meaning: the program, what it starts, and each flag and Hydra key with its value."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from repro.plan.arguments import is_flag, split_override

# Python's own, which would take the script for their value.
_PYTHON_SWITCHES = r"-[bBdEiIOPqsSuv]+"


def meaning(argv: Sequence[str]) -> dict[str, str]:
    """Each setting's name and its value as text. A switch has an empty value."""
    launcher, trainer, arguments = _split(argv[1:])
    settings = {"program": argv[0], **({"trainer": " ".join(trainer)} if trainer else {})}
    program = os.path.basename(argv[0])
    # Launchers take both spellings of a flag; a trainer may not.
    settings |= {f"{program} {name.replace('_', '-')}": value for name, value in _settings(launcher).items()}
    return settings | _settings(arguments)


def _split(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str], Sequence[str]]:
    """The launcher's arguments, the script or module, and that one's arguments."""
    for index, word in enumerate(words):
        following = words[index + 1] if index + 1 < len(words) else ""
        if word in ("-m", "--module") and re.fullmatch(r"[\w.]+", following):
            if not re.fullmatch(r"(torch|paddle)\.distributed\.(run|launch)", following):
                return words[:index], words[index : index + 2], words[index + 2 :]
        elif re.fullmatch(r"[^=-][^=]*\.(py|sh)", word) and not _is_value(words[:index]):
            return words[:index], [word], words[index + 1 :]
    return (), (), words


def _is_value(before: Sequence[str]) -> bool:
    """In `swift sft --plugin x.py`, the file is not a trainer."""
    if not before or before[0] in ("launch", "run", "job", "python"):
        return False
    return before[0].isalpha() and before[-1].startswith("--")


def _settings(words: Sequence[str]) -> dict[str, str]:
    uses: dict[str, list[list[str]]] = {}
    keys: dict[str, str] = {}
    positional: list[str] = []
    flag, values = "", positional
    names = [word.partition("=")[0] for word in words if word.startswith("-")]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    for word in words:
        name, equals, attached = word.partition("=")
        if is_flag(name):
            flag, values = name, []
            uses.setdefault(flag, []).append(values)
            if re.fullmatch(_PYTHON_SWITCHES, flag):
                values = positional
            if not equals:
                continue
            word = attached
        if override := split_override(word):
            sign, key_name, value = override
            # As in Paddle's `-o a=1 -o b=2`. The last of a repeated key wins.
            owner = f"{flag} " if not values and (flag == "-o" or flag in repeated) else ""
            keys[owner + key_name] = shlex.quote(value) + (f" (as {sign}{key_name})" if sign else "")
            flag, values = "", positional
        else:
            values.append(word)
    flags = {name: ", then ".join(text for text, _ in groupby(map(shlex.join, lists))) for name, lists in uses.items()}
    for negation in [name for name in flags if re.match(r"--no[-_]", name) and f"--{name[5:]}" in flags]:
        pair = (f"--{negation[5:]}", negation)
        flags[f"last of {' and '.join(pair)}"] = [name for name in names if name in pair][-1]
    return ({"arguments": shlex.join(positional)} if positional else {}) | flags | keys
