"""A trainer's flags and Hydra keys, each with its value and its place."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_KEY = re.compile(r"\+{0,2}[A-Za-z_][\w.@/-]*")
_DELETED_KEY = re.compile(r"~[\w.@/-]+")


class Argument(NamedTuple):
    # As it was typed: `--save_dir`, or `+trainer.seed`.
    spelling: str
    values: tuple[str, ...]
    # The index of the word that holds its name.
    at: int
    attached: bool

    @property
    def name(self) -> str:
        return plain_name(self.spelling)

    @property
    def value(self) -> str:
        """Without Hydra's quotes."""
        text = " ".join(self.values)
        return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text

    @property
    def items(self) -> list[str]:
        """The value's members, where it is several words or a Hydra list."""
        if self.value.startswith("[") and self.value.endswith("]"):
            return [item for part in self.value[1:-1].split(",") if (item := part.strip(" '\""))]
        return [self.value] if len(self.values) == 1 else list(self.values)


def plain_name(spelling: str) -> str:
    return spelling.replace("_", "-") if spelling.startswith("-") else spelling.lstrip("+")


def is_flag(word: str) -> bool:
    return bool(_FLAG.fullmatch(word.partition("=")[0]))


def is_key(word: str) -> bool:
    return "=" in word and bool(_KEY.fullmatch(word.partition("=")[0]))


def split_override(word: str) -> tuple[str, str, str] | None:
    """Hydra's sign (`+`, `++`, `~` or none), key and value. Only a deletion needs no `=`."""
    name, _, value = word.partition("=")
    if not is_key(word) and not _DELETED_KEY.fullmatch(name):
        return None
    key = name.lstrip("+~")
    return name.removesuffix(key), key, value


def as_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,18}", text.strip()) else None


class Arguments:
    """Where a name repeats, look-ups give the last, as argparse and Hydra do."""

    def __init__(self, words: Sequence[str], start: int = 0) -> None:
        self._all = list(_read(words, start))
        self._last = {argument.name: argument for argument in self._all}

    def __iter__(self) -> Iterator[Argument]:
        return iter(self._all)

    def effective(self) -> list[Argument]:
        return list(self._last.values())

    def find(self, *names: str) -> Argument | None:
        return next((self._last[name] for name in names if name in self._last), None)

    def text(self, *names: str) -> str | None:
        found = self.find(*names)
        return found.value if found else None

    def number(self, *names: str, default: int | None = None) -> int | None:
        """`default` where it is absent, and None where it is not a whole number."""
        return as_number(self.text(*names)) if self.find(*names) else default

    def is_on(self, *names: str) -> bool:
        return (found := self.find(*names)) is not None and found.value.lower() in ("", "true", "1", "yes")


def _read(words: Sequence[str], start: int) -> Iterator[Argument]:
    index = start
    while index < len(words):
        name, equals, value = words[index].partition("=")
        end = index + 1
        if equals and (is_flag(name) or is_key(words[index])):
            yield Argument(name, (value,), index, True)
        elif is_flag(name):
            while end < len(words) and not is_flag(words[end]) and not (end > index + 1 and is_key(words[end])):
                end += 1
            yield Argument(name, tuple(words[index + 1 : end]), index, False)
        index = end
