"""Copies of a launch's configs with other paths in them. The user's own files are only read."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from repro.errors import ReproError
from repro.launch.configs.document import KeyPath
from repro.launch.configs.files import text_with
from repro.launch.configs.snapshot import secrets_in
from repro.launch.paths import is_path
from repro.launch.settings import Config, Setting


class ConfigCopies:
    def __init__(self, folder: Path) -> None:
        self._folder, self._count = folder, 0
        self._with_secrets: list[str] = []

    def write(self, changes: Sequence[tuple[Setting, str]]) -> list[tuple[Config, str]]:
        """Gives each copy that the command line must name in place of its config."""
        values: dict[str, dict[KeyPath, str]] = {}
        configs: dict[str, Config] = {}
        for setting, value in changes:
            if setting.config and setting.entry:
                values.setdefault(setting.config.path, {})[setting.entry.path] = value
                configs |= {config.path: config for config in _with_parents(setting.config)}
        if not configs:
            return []
        self._count += 1
        beside = [path for config in configs.values() for path in _named_beside(config) if path not in configs]
        # The files keep their places beside one another, since one may name another from its own folder.
        top = os.path.commonpath([os.path.dirname(path) for path in (*configs, *beside)])
        root = self._folder / ("configs" if self._count == 1 else f"configs-{self._count}")
        places = {path: str(root / os.path.relpath(path, top)) for path in (*configs, *beside)}
        for config in configs.values():
            name = config.named_by
            if name and name.config and name.entry and len(name.values) == 1 and is_path(name.value):
                values.setdefault(name.config.path, {})[name.entry.path] = places[config.path]
        for config in configs.values():
            self._write_copy(config, values.get(config.path, {}), places[config.path])
        for path in beside:
            with suppress(FileExistsError):
                os.makedirs(os.path.dirname(places[path]), exist_ok=True)
                os.symlink(path, places[path])
        return [(one, places[one.path]) for one in configs.values() if one.named_by and one.named_by.argument]

    def _write_copy(self, config: Config, values: Mapping[KeyPath, str], path: str) -> None:
        text = text_with(config.path, config.document.text, values) if values else config.document.text
        if text is None:
            raise ReproError(
                f"cannot move the output in a copy of {config.path}; pass --in-place to run it as it is", 2
            )
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if secrets_in(config):
            self._with_secrets.append(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
            file.write(text)

    def remove_secrets(self) -> None:
        for path in self._with_secrets:
            Path(path).unlink(missing_ok=True)


def _with_parents(config: Config) -> Iterator[Config]:
    yield config
    if config.named_by and config.named_by.config:
        yield from _with_parents(config.named_by.config)


def _named_beside(config: Config) -> Iterator[str]:
    """The files that it names from its own folder."""
    for entry in config.document.entries or ():
        for value in entry.values:
            name = value.partition(" ")[2] if value.startswith("!") else value
            path = os.path.normpath(os.path.join(os.path.dirname(config.path), name))
            if is_path(name) and not os.path.isabs(name) and os.path.isfile(path):
                yield path
