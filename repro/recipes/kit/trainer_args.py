"""A trainer's arguments, in which the user's replace the recipe's own."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence


class Flags:
    """`--name value` arguments. A value of None makes a switch."""

    def __init__(self, own: Mapping[str, object]) -> None:
        self._groups = [[flag] if value is None else [flag, str(value)] for flag, value in own.items()]

    @classmethod
    def of(cls, words: Sequence[str]) -> Flags:
        flags = cls({})
        flags._groups = _grouped(words)
        return flags

    def __iter__(self) -> Iterator[str]:
        return (word for group in self._groups for word in group)

    def __getitem__(self, flag: str) -> str:
        group = self._find(flag) or [flag]
        return group[0].partition("=")[2] or " ".join(group[1:])

    def __setitem__(self, flag: str, value: object) -> None:
        self.update([flag, str(value)])

    def update(self, words: Sequence[str]) -> Flags:
        added = []
        for flag, *values in _grouped(words):
            if own := self._find(flag):
                # The recipe's spelling stays, since argparse tells `--a_b` from `--a-b`.
                _, equals, attached = flag.partition("=")
                if equals and attached.startswith("-"):
                    own[:] = [f"{own[0].partition('=')[0]}={attached}", *values]
                else:
                    own[:] = [own[0].partition("=")[0], *([attached] if equals else []), *values]
            else:
                added.append([flag, *values])
        self._groups += added
        return self

    def _find(self, flag: str) -> list[str] | None:
        return next((group for group in self._groups if _flag_name(group[0]) == _flag_name(flag)), None)


def _flag_name(word: str) -> str:
    return word.partition("=")[0].replace("_", "-")


def _grouped(words: Sequence[str]) -> list[list[str]]:
    groups: list[list[str]] = []
    for word in words:
        if re.match(r"--?[A-Za-z]", word) or not groups:
            groups.append([])
        groups[-1].append(word)
    return groups


class Overrides:
    """Hydra's `key=value` arguments."""

    def __init__(self, own: Mapping[str, object]) -> None:
        self._words = [f"{key}={value}" for key, value in own.items()]

    @classmethod
    def of(cls, words: Sequence[str]) -> Overrides:
        overrides = cls({})
        overrides._words = list(words)
        return overrides

    def __iter__(self) -> Iterator[str]:
        return iter(self._words)

    def __getitem__(self, key: str) -> str:
        """The value as text, without Hydra's quotes."""
        value = next((word.partition("=")[2] for word in self._words if _key(word) == key), "")
        return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value

    def __setitem__(self, key: str, value: object) -> None:
        self.update([f"{key}={value}"])

    def update(self, words: Sequence[str]) -> Overrides:
        flags: list[str] = []
        for word in words:
            key = _key(word)
            keys = [_key(existing) for existing in self._words]
            if key and key in keys:
                # `+key` adds a key, which Hydra refuses where the config has it.
                is_declared = not self._words[keys.index(key)].startswith("+")
                self._words[keys.index(key)] = word.lstrip("+") if is_declared else word
            else:
                (self._words if key else flags).append(word)
        # Hydra's own flags cannot stand between overrides.
        self._words = sorted([*self._words, *flags], key=lambda word: not _key(word))
        return self

    def rename(self, keys: Mapping[str, str | None]) -> None:
        """Give keys their new names, and drop those that map to None."""
        words, self._words = self._words, []
        for word in words:
            key = _key(word)
            if key not in keys:
                self.update([word])
            elif new_key := keys[key]:
                self.update([word.replace(key, new_key, 1)])


def _key(word: str) -> str:
    match = re.match(r"(?:\+{0,2}([\w.@/][\w.@/-]*)=|~([\w.@/-]+))", word)
    return (match[1] or match[2]) if match else ""


def hydra_text(text: object) -> str:
    """Quote a value where Hydra would otherwise misread it, as with a comma, a space or `${`."""
    value = str(text)
    if re.fullmatch(r"[\w./:@%+*?|-]+", value, re.ASCII):
        return value
    # Backslashes are special only before a quote, an interpolation or the end.
    value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value) + "'"
