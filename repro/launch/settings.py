"""A launch's settings as one value. Each knows its origin: a flag, a Hydra key, a config's line or a variable."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from repro.compat.numbers import as_number
from repro.launch.argv import Argument
from repro.launch.configs.document import Document, Entry
from repro.launch.overrides import unquoted
from repro.launch.roles import Role, role_of

_REFERENCE = re.compile(r"\$\{(?:(\.*)([A-Za-z_][\w.-]*)|oc\.env:(\w+)(?:, *([^${}]*))?)\}")
_MOST_HOPS, _LONGEST_VALUE = 10, 4096
# Who reads a config. A "trainer" file holds the trainer's own settings, and a "hydra" file a part of them.
Reader = Literal["trainer", "hydra", "launcher", "deepspeed", "other"]


class Config(NamedTuple):
    """A file that a launch reads its settings from."""

    path: str
    document: Document
    reader: Reader
    # The setting that names it, or Hydra's group.
    label: str
    named_by: Setting | None = None


class Setting(NamedTuple):
    # As it was written: `--save_dir`, `optim.lr` or `NNODES`. A positional word has none.
    name: str
    values: tuple[str, ...]
    origin: Literal["flag", "key", "positional", "config", "variable"]
    # Its words on the command line, or its place in a file.
    argument: Argument | None = None
    config: Config | None = None
    entry: Entry | None = None

    @property
    def spelling(self) -> str:
        """A launcher's flag has its full name in `name`."""
        return self.argument.spelling if self.argument else self.name

    @property
    def value(self) -> str:
        return unquoted(" ".join(self.values))

    @property
    def items(self) -> list[str]:
        """Its members, where it is several words or a list."""
        if len(self.values) == 1 and self.value.startswith("[") and self.value.endswith("]"):
            return [item for part in self.value[1:-1].split(",") if (item := part.strip(" '\""))]
        return [self.value] if len(self.values) == 1 else list(self.values)

    @property
    def is_null(self) -> bool:
        return self.origin in ("key", "config") and (self.values == ("null",) or self.name.startswith("~"))

    @property
    def role(self) -> Role | None:
        return role_of(self.name)

    @property
    def place(self) -> tuple[str, int] | None:
        """The file and the line of a config's setting."""
        return (self.config.path, self.entry.line) if self.config and self.entry else None

    @property
    def is_from_hydra(self) -> bool:
        """Such a file holds defaults, also for parts that the launch does not use."""
        return self.config is not None and self.config.reader == "hydra"


def settings_of_arguments(arguments: Iterable[Argument]) -> Iterator[Setting]:
    for argument in arguments:
        own = argument.own_values
        yield Setting(argument.spelling, own, argument.kind, argument)
        if argument.inner_keys and role_of(argument.name) is None:
            yield from settings_of_arguments(argument.inner_keys)
        for at in range(argument.end - len(argument.values) + len(own), argument.end):
            word = argument.words[at - argument.at]
            yield Setting("", (word,), "positional", Argument("positional", (word,), at, "", "", (word,)))


def settings_of_config(config: Config) -> Iterator[Setting]:
    return (Setting(entry.key, entry.values, "config", None, config, entry) for entry in config.document.entries or ())


@lru_cache(maxsize=1 << 15)
def lookup_name(name: str) -> str:
    """`--micro-batch-size` and a config's `micro_batch_size` are one setting. `-n` is never a key."""
    return name if re.match(r"-[^-]", name) else name.lstrip("-+~").replace("-", "_")


class Settings:
    def __init__(self, settings: Iterable[Setting], environ: Mapping[str, str] | None = None) -> None:
        """Of several with one name, the last counts. `environ` is for `${oc.env:NAME}`."""
        self._environ = environ or {}
        self._all = list(settings)
        self._last = {lookup_name(setting.name): setting for setting in self._all if setting.name}
        self._all = [self._resolved(setting) for setting in self._all]
        self._last = {lookup_name(setting.name): setting for setting in self._all if setting.name}

    def __iter__(self) -> Iterator[Setting]:
        """Also those that a later one replaces."""
        return iter(self._all)

    def effective(self) -> list[Setting]:
        return [one for one in self._all if not one.name or self._last[lookup_name(one.name)] is one]

    def find(self, *names: str) -> Setting | None:
        """The first of these that is set. The command line wins over a config, also under another of the names."""
        found = [one for name in names if (one := self._last.get(lookup_name(name))) and not one.is_null]
        return min(found, key=lambda setting: setting.origin == "config", default=None)

    def text(self, *names: str) -> str | None:
        found = self.find(*names)
        return found.value if found else None

    def number(self, *names: str, default: int | None = None) -> int | None:
        """`default` where it is absent, and None where it is not a whole number."""
        found = self.find(*names)
        return as_number(found.value) if found else default

    def is_on(self, *names: str) -> bool:
        found = self.find(*names)
        return found is not None and found.value.lower() in ("", "true", "1", "yes")

    def _resolved(self, setting: Setting) -> Setting:
        if setting.origin not in ("key", "config") or not any("${" in value for value in setting.values):
            return setting
        return setting._replace(values=tuple(self._filled(value, setting.name, {}) for value in setting.values))

    def _filled(self, text: str, name: str, known: dict[str, str], hops: int = 0) -> str:
        """With OmegaConf's plain references. Any other `${...}` stays, and so is neither a number nor a path."""

        def referred(match: re.Match[str]) -> str:
            dots, key, variable, default = match.groups()
            if variable:
                return self._environ.get(variable, match[0] if default is None else unquoted(default))
            key = ".".join([*name.split(".")[: -len(dots)], key]) if dots else key
            other = self._last.get(lookup_name(key))
            if key not in known and other and len(other.values) == 1 and hops < _MOST_HOPS:
                known[key] = self._filled(other.value, other.name, known, hops + 1)
            return known.get(key, match[0])

        filled = _REFERENCE.sub(referred, text)
        return filled if len(filled) <= _LONGEST_VALUE else text
