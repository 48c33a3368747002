"""Declaring a recipe's options as the fields of a dataclass, and filling them from text."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from repro.errors import MissingSetting, ReproError

T = TypeVar("T")
_SAME = object()


class Option(NamedTuple):
    default: Any
    help: str
    parse: Callable[[str], Any]
    smoke_default: Any
    optional: bool
    # The original script's variable, for `--config` files.
    variable: str
    name: str = ""
    # A variable of the caller's that replaces the default, as in `${NAME:-default}`.
    env: str | None = None
    may_be_empty: bool = False
    sourced: bool = False

    @property
    def flag(self) -> str:
        # Python's own names, such as `dir`, have an underscore added.
        return "--" + self.name.removesuffix("_").replace("_", "-")

    @property
    def is_switch(self) -> bool:
        return isinstance(self.default, bool)

    def default_text(self, smoke: bool, environ: Mapping[str, str]) -> str:
        if self.env and environ.get(self.env):
            return environ[self.env]
        default = self.smoke_default if smoke else self.default
        return "" if default is None else str(default).lower() if self.is_switch else str(default)


def option(
    default: T,
    help: str,
    parse: Callable[[str], Any] = str,
    *,
    variable: str = "",
    smoke: Any = _SAME,
    optional: bool = False,
    env: str | None = None,
    may_be_empty: bool = False,
    sourced: bool = False,
) -> T:
    """A field of `Options`. `smoke` is its default under --smoke.

    An empty value is an error, unless the option is `optional` or defaults to None: then it gives None. With
    `may_be_empty`, it stays empty. With `sourced`, it names a shell file that sets other options, as `--config` does.
    """
    spec = Option(default, help, parse, default if smoke is _SAME else smoke, optional or default is None, variable)
    spec = spec._replace(env=env, may_be_empty=may_be_empty, sourced=sourced)
    return dataclasses.field(default=default, metadata={"option": spec})


def options_of(cls: type[Any]) -> list[Option]:
    specs = ((field.name, field.metadata["option"]) for field in dataclasses.fields(cls))
    return [spec._replace(name=name, variable=spec.variable or name) for name, spec in specs]


def fill(cls: type[T], texts: Mapping[str, str]) -> T:
    """Build `Options` from the text of each variable."""
    return cls(**{spec.name: _value(spec, texts[spec.variable]) for spec in options_of(cls)})


def _value(spec: Option, text: str) -> Any:
    if not text and not spec.may_be_empty:
        if spec.optional:
            return None
        raise MissingSetting(spec.flag)
    return parse_value(spec.flag, text, boolean if spec.is_switch else spec.parse)


def parse_value(flag: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise ReproError(f"{flag} must be {error}, not {text!r}") from None


def required(value: T | None, name: str) -> T:
    if value is None or value == "":
        raise MissingSetting(name)
    return value


def integer(lowest: int, highest: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        digits = text.strip()
        if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and lowest <= int(digits) <= highest):
            raise ValueError(f"a whole number from {lowest}" + (f" to {highest}" if highest < 2**31 - 1 else " up"))
        return int(digits)

    return parse


def whole(text: str) -> int:
    digits = text.strip().removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20):
        raise ValueError("a whole number")
    return int(text)


def decimal(text: str) -> str:
    """It stays text, so that the trainer gets it as it was written."""
    try:
        float(text)
    except ValueError:
        raise ValueError("a number") from None
    return text


def duration(text: str) -> float:
    digits = text.strip()
    if not (digits.isascii() and digits.replace(".", "", 1).isdigit() and float(digits) < 1e9):
        raise ValueError("a number of seconds")
    return float(digits)


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"{', '.join(choices[:-1])} or {choices[-1]}")
        return text.lower()

    return parse


def boolean(text: str) -> bool:
    return one_of("true", "false")(text) == "true"


def host(text: str) -> str:
    name = text.strip()
    if not name or name.startswith("-") or not all(char.isalnum() or char in ".-_:%[]" for char in name):
        raise ValueError("a host name or an IP address")
    if name.count(":") == 1:
        raise ValueError("a host without its port, which goes in --master-port")
    return name


count = integer(1)
rank = integer(0)
natural = integer(0, 2**63)
port = integer(1, 65535)
