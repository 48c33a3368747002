"""Copies of a launch's configs with other values in them. The user's own files are only read."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from repro.errors import ReproError
from repro.launch.configs.document import KeyPath
from repro.launch.configs.files import text_with
from repro.launch.configs.snapshot import secrets_in
from repro.launch.paths import is_path
from repro.launch.settings import Config, Setting
from repro.record.files import write_text


class Copies(NamedTuple):
    # By their paths: the copies, and links to the files that these name from their own folder.
    texts: dict[str, str]
    links: dict[str, str]
    # Each copy that the command line must name in place of its config.
    named: list[tuple[Config, str]]
    with_secrets: list[str]

    def write(self) -> None:
        for path in (*self.texts, *self.links):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        for path, text in self.texts.items():
            write_text(Path(path), text, 0o600, is_essential=True)
        for path, target in self.links.items():
            with suppress(FileExistsError):
                os.symlink(target, path)


def copies_for(changes: Sequence[tuple[Setting, object]], root: Path) -> Copies:
    """Return the copies that these settings of configs need, as they would lie under `root`."""
    values: dict[str, dict[KeyPath, object]] = {}
    configs: dict[str, Config] = {}
    for setting, value in changes:
        if setting.config and setting.entry:
            values.setdefault(setting.config.path, {})[setting.entry.path] = value
            configs |= {config.path: config for config in with_parents(setting.config)}
    beside = [path for config in configs.values() for path in named_beside(config) if path not in configs]
    # The files keep their places beside one another, since one may name another from its own folder.
    top = os.path.commonpath([os.path.dirname(path) for path in (*configs, *beside)] or ["/"])
    places = {path: str(root / os.path.relpath(path, top)) for path in (*configs, *beside)}
    for config in configs.values():
        name = config.named_by
        if name and name.config and name.entry and len(name.values) == 1 and is_path(name.value):
            values.setdefault(name.config.path, {})[name.entry.path] = places[config.path]
    return Copies(
        {places[path]: _text_of(config, values.get(path, {})) for path, config in configs.items()},
        {places[path]: path for path in beside},
        [(one, places[one.path]) for one in configs.values() if one.named_by and one.named_by.argument],
        [places[path] for path, config in configs.items() if secrets_in(config)],
    )


def _text_of(config: Config, values: dict[KeyPath, object]) -> str:
    text = text_with(config.path, config.document.text, values) if values else config.document.text
    if text is None:
        raise ReproError(f"cannot write the new value into a copy of {config.path}; edit a copy yourself", 2)
    return text


def with_parents(config: Config) -> Iterator[Config]:
    yield config
    if config.named_by and config.named_by.config:
        yield from with_parents(config.named_by.config)


def named_beside(config: Config) -> Iterator[str]:
    """Yield the files that it names from its own folder."""
    for entry in config.document.entries or ():
        for value in entry.values:
            name = value.partition(" ")[2] if value.startswith("!") else value
            path = os.path.normpath(os.path.join(os.path.dirname(config.path), name))
            if is_path(name) and not os.path.isabs(name) and os.path.isfile(path):
                yield path
