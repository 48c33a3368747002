"""Changing some of a trainer's arguments, and no word beside them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from repro.launch.argv import BOOLEANS, Argument, flag_argument, parse_arguments
from repro.launch.roles import role_of


def overridden(own: Sequence[Argument], given: Sequence[Argument]) -> list[Argument]:
    """Each given one replaces the last of its name, or is added. The result's places are not renumbered."""
    arguments = list(own)
    added: list[Argument] = []
    for new in given:
        if new.kind == "key":
            _set_key(arguments, new)
        elif new.kind == "positional":
            added.append(new)
        elif (
            new.inner_keys
            and role_of(new.name) is None
            and any(old.name == new.name and old.inner_keys for old in arguments)
        ):
            added += _set_inner_keys(arguments, new)
        elif not _set_flag(arguments, new):
            added.append(new)
    # What follows `--` is not the trainer's.
    end = next((index for index, old in enumerate(arguments) if old.words == ("--",)), len(arguments))
    return [*arguments[:end], *added, *arguments[end:]]


def words_in(arguments: Sequence[Argument]) -> list[str]:
    return [word for argument in arguments for word in argument.words]


def last_index(arguments: Sequence[Argument], kind: str, name: str | None = None) -> int | None:
    places = [index for index, old in enumerate(arguments) if old.kind == kind and name in (None, old.name)]
    return places[-1] if places else None


def _set_key(arguments: list[Argument], new: Argument) -> None:
    if (index := last_index(arguments, "key", new.name)) is not None:
        # `+key` adds a key, which Hydra refuses where the config has it, and only `+key` can name one that it lacks.
        old_sign = arguments[index].spelling.removesuffix(new.name)
        word = new.words[0].lstrip("+") if old_sign in ("", "~") else new.words[0]
        (arguments[index],) = parse_arguments([old_sign + word if "+" in old_sign and word[0] not in "+~" else word])
    elif not _replace_inner_key(arguments, new, None):
        # Hydra's own flags cannot stand between its keys.
        last = last_index(arguments, "key")
        arguments.insert(len(arguments) if last is None else last + 1, new)


def _set_inner_keys(arguments: list[Argument], new: Argument) -> list[Argument]:
    """Gives what is left to add."""
    left = [key.words[0] for key in new.inner_keys if not _replace_inner_key(arguments, key, new.name)]
    index = last_index(arguments, "flag", new.name) or 0
    if left and len(arguments[index].values) > 1:
        arguments[index] = flag_argument([*arguments[index].words, *left], 0)
        return []
    return [flag_argument([new.spelling, *left], 0)] if left else []


def _replace_inner_key(arguments: list[Argument], key: Argument, flag: str | None) -> bool:
    for index, old in reversed(list(enumerate(arguments))):
        names = [inner.name for inner in old.inner_keys]
        if key.name in names and flag in (None, old.name):
            values = [key.words[0] if name == key.name else word for name, word in zip(names, old.values, strict=True)]
            arguments[index] = _with_values(old, values)
            return True
    return False


def _set_flag(arguments: list[Argument], new: Argument) -> bool:
    if (index := last_index(arguments, "flag", new.name)) is None:
        return False
    old = arguments[index]
    if not new.values:
        count = int(bool(old.values) and (old.is_attached or old.values[0].lower() in BOOLEANS))
    elif len(new.values) == 1 and len(old.own_values) > 1 and not old.is_list:
        # The further words may be values or positional. Given once more, the flag wins in either case.
        return False
    else:
        count = len(old.own_values)
    arguments[index] = _with_values(old, [*new.values, *old.values[count:]])
    return True


def _with_values(old: Argument, values: Sequence[str]) -> Argument:
    """The old spelling stays, since argparse tells `--a_b` from `--a-b`, and some trainers need the `=`."""
    if len(values) == 1 and (old.is_attached or re.match(r"--?[A-Za-z]", values[0])):
        return flag_argument([f"{old.spelling}={values[0]}"], old.at)
    return flag_argument([old.spelling, *values], old.at)


def hydra_text(text: object) -> str:
    """Quote a value where Hydra would otherwise misread it, as with a comma, a space or `${`."""
    value = str(text)
    if re.fullmatch(r"[\w./:@%+*?|-]+", value, re.ASCII):
        return value
    # Backslashes are special only before a quote, an interpolation or the end.
    value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value) + "'"


def unquoted(value: str) -> str:
    """Without Hydra's quotes."""
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
