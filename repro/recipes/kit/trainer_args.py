"""A trainer's arguments, in which the user's replace the recipe's own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from repro.compat.shell_values import Words
from repro.launch.argv import flag_argument, parse_arguments, plain_name
from repro.launch.overrides import hydra_text, last_index, overridden, unquoted, words_in

__all__ = ["Flags", "Overrides", "hydra_text"]


def _words(value: object) -> list[str]:
    return [] if value is None else list(map(str, value)) if isinstance(value, Words) else [str(value)]


class Flags:
    """`--name value` arguments. A value of None makes a switch, and `Words` give a flag several values."""

    def __init__(self, own: Mapping[str, object]) -> None:
        self._arguments = [flag_argument([flag, *_words(value)], 0) for flag, value in own.items()]

    @classmethod
    def of(cls, words: Sequence[str]) -> Flags:
        flags = cls({})
        flags._arguments = parse_arguments(words)
        return flags

    def __iter__(self) -> Iterator[str]:
        return iter(words_in(self._arguments))

    def __getitem__(self, flag: str) -> str:
        index = last_index(self._arguments, "flag", plain_name(flag))
        return "" if index is None else " ".join(self._arguments[index].own_values)

    def __setitem__(self, flag: str, value: object) -> None:
        new = flag_argument([flag, str(value)], 0)
        self._arguments = overridden(self._arguments, [new])

    def update(self, words: Sequence[str]) -> Flags:
        self._arguments = overridden(self._arguments, parse_arguments(words))
        return self


class Overrides:
    """Hydra's `key=value` arguments."""

    def __init__(self, own: Mapping[str, object]) -> None:
        self._arguments = parse_arguments([f"{key}={value}" for key, value in own.items()])

    @classmethod
    def of(cls, words: Sequence[str]) -> Overrides:
        overrides = cls({})
        overrides._arguments = parse_arguments(words)
        return overrides

    def __iter__(self) -> Iterator[str]:
        return iter(words_in(self._arguments))

    def __getitem__(self, key: str) -> str:
        """The value as text, without Hydra's quotes."""
        index = last_index(self._arguments, "key", key)
        return "" if index is None else unquoted("".join(self._arguments[index].values))

    def __setitem__(self, key: str, value: object) -> None:
        self.update([f"{key}={value}"])

    def update(self, words: Sequence[str]) -> Overrides:
        self._arguments = overridden(self._arguments, parse_arguments(words))
        return self

    def rename(self, keys: Mapping[str, str | None]) -> None:
        """Give keys their new names, and drop those that map to None."""
        arguments, self._arguments = self._arguments, []
        for argument in arguments:
            if argument.kind != "key" or argument.name not in keys:
                self.update(argument.words)
            elif new_key := keys[argument.name]:
                self.update([argument.words[0].replace(argument.name, new_key, 1)])
