"""The configs that settings name, and those that they name in turn."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator

from repro.launch.configs.files import PARSED_ENDINGS, TEXT_ENDINGS, Files, ending_of
from repro.launch.roles import OUTPUTS, Role, words_of
from repro.launch.settings import Config, Reader, Setting, settings_of_config

MOST_CONFIGS = 64
# A config's own settings replace those of the file that one of these names.
_BASES = ("_base_", "_BASE_", "base", "base_config", "extends", "include", "includes", "inherit", "parent")
_MOST_UNDECLARED_KEYS = 2000


class NamedConfigs:
    def __init__(self, files: Files, resolve: Callable[[str], str]) -> None:
        self._files, self._resolve = files, resolve
        self.found: dict[str, Config] = {}

    def follow(self, settings: Iterable[Setting], is_trainers: bool) -> list[Config]:
        """Gives those that hold the trainer's own settings, the weakest first."""
        own: list[Config] = []
        for setting in settings:
            for path in self._paths(setting):
                is_own = is_trainers and _holds_settings(setting)
                reader: Reader = "deepspeed" if _names_deepspeed(setting) else "trainer" if is_own else "other"
                if config := self.add(path, reader, setting):
                    own += self.follow(settings_of_config(config), reader == "trainer")
                    own += [config] * (reader == "trainer")
        return own

    def add(self, path: str, reader: Reader, setting: Setting | None) -> Config | None:
        """None where it is known already, or is not a config after all."""
        if path in self.found or len(self.found) >= MOST_CONFIGS or not self._files.has(path):
            return None
        is_declared = not setting or setting.role is Role.CONFIG
        document = self._files.document(path) if is_declared or self._files.is_small(path) else None
        if not document or (not is_declared and ending_of(path) == ".json" and _is_data(document.text)):
            return None
        label = (setting.name or "argument") if setting else "default config"
        self.found[path] = Config(path, document, reader, label, setting)
        return self.found[path]

    def _paths(self, setting: Setting) -> Iterator[str]:
        # A config has many numbers, and only a name with an ending is that of another one.
        for item in setting.items if any("." in value for value in setting.values) else ():
            # `!include other.yaml`.
            name = re.sub(r"^!\S+ ", "", item)
            if len(name) < 4096 and "\0" not in name and _may_be_a_config(setting, ending_of(name)):
                yield self.path_of(name, setting)

    def path_of(self, name: str, setting: Setting) -> str:
        """From the trainer's directory, else from the folder of the config that names it."""
        path = os.path.normpath(self._resolve(name))
        if setting.config and (setting.name in _BASES or not self._files.has(path)):
            beside = os.path.normpath(os.path.join(os.path.dirname(setting.config.path), name))
            return beside if self._files.has(beside) else path
        return path


def _holds_settings(setting: Setting) -> bool:
    """Of the trainer, unlike a file that describes its data or its model."""
    return setting.name in _BASES if setting.origin == "config" else setting.role not in (Role.DATA, Role.MODEL)


def _may_be_a_config(setting: Setting, ending: str) -> bool:
    role = setting.role
    if not ending or role in (*OUTPUTS, Role.SCRATCH, Role.LABEL):
        return False
    if ending == ".py":
        return role is Role.CONFIG or setting.origin == "positional"
    if ending == ".json":
        return role is Role.CONFIG or (role is None and setting.origin != "config") or setting.name in _BASES
    return ending in (*PARSED_ENDINGS, *TEXT_ENDINGS)


def _is_data(text: str) -> bool:
    """A list, JSON Lines, or a table such as a vocabulary."""
    is_lines = bool(re.search(r"\}\s*\n\{", text))
    return not text.lstrip().startswith("{") or is_lines or text.count('":') > _MOST_UNDECLARED_KEYS


def _names_deepspeed(setting: Setting) -> bool:
    words = words_of(setting.name.rpartition(".")[2])
    return "deepspeed" in words or words[:2] == ("ds", "config")
