"""The files that Hydra composes a config from, by its rules for defaults lists, and the settings that they give."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from repro.launch.configs.document import Document, KeyPath
from repro.launch.configs.files import YAML_ENDINGS, Files
from repro.launch.settings import Config, Setting, Settings
from repro.launch.source import Source

MOST_FILES = 256
# They name places from the trainer's folder, and so are not inputs of the usual kind.
FLAGS = ("--config-path", "-cp", "--config-name", "-cn", "--config-dir", "-cd")
_SELF = "_self_"
_ITEM = re.compile(r"(?P<keywords>(?:(?:optional|override) +)*)(?P<name>[^@]*)(?:@(?P<package>.*))?")


class Composition(NamedTuple):
    configs: list[Config]
    settings: list[Setting]
    # False where a part is not in a file that we found, such as a dataclass in Hydra's store.
    is_whole: bool


class _Item(NamedTuple):
    """One line of a defaults list: a group with its options, or a config, which has none."""

    name: str
    options: tuple[str, ...] | None
    package: str | None = None
    keywords: str = ""


def compose(source: Source, given: Settings, cwd: str, files: Files) -> Composition | None:
    """`given` is the command line."""
    if not (main := source.hydra_main) or not source.path:
        return None
    name = given.text("--config-name", "-cn") or main.config_name
    own = os.path.join(os.path.dirname(source.path), given.text("--config-path", "-cp") or main.config_path or "")
    folders = [own, *(os.path.join(cwd, folder) for folder in filter(None, [given.text("--config-dir", "-cd")]))]
    return _Composer(folders, files, given, cwd).composed(name) if name else None


class _Composer:
    def __init__(self, folders: list[str], files: Files, given: Settings, cwd: str) -> None:
        self._folders, self._files, self._given, self._cwd = folders, files, given, cwd
        self._choices: dict[str, tuple[str, ...]] = {}
        self._earlier_choices: dict[str, tuple[str, ...]] = {}
        self._is_whole = True
        self._count = 0

    def composed(self, name: str) -> Composition | None:
        if not (primary := self._find(name)):
            return None
        self._folders += self._search_path(primary[1])
        typed, added = self._typed_groups()
        # An option may be `${another_group}`, whose choice is known only after a first pass.
        for _ in range(2):
            self._earlier_choices, self._choices = self._choices, dict(typed)
            self._is_whole, self._count = True, 0
            parts = list(self._parts(name, "config", "", None, added))[::-1]
        configs = {config.path: config for config, _ in parts}
        return Composition(list(configs.values()), _merged(parts), self._is_whole)

    def _find(self, name: str) -> tuple[str, Document] | None:
        for folder in self._folders:
            path = os.path.normpath(os.path.join(folder, name if name.endswith(YAML_ENDINGS) else f"{name}.yaml"))
            if self._files.has(path) and (document := self._files.document(path)):
                return path, document
        return None

    def _search_path(self, primary: Document) -> Iterator[str]:
        own = next((entry.values for entry in primary.entries or () if entry.key == "hydra.searchpath"), ())
        for place in typed.items if (typed := self._given.find("hydra.searchpath")) else own:
            scheme, _, rest = place.rpartition("://")
            yield os.path.join(self._cwd, rest.replace(".", "/") if scheme == "pkg" else rest)

    def _typed_groups(self) -> tuple[dict[str, tuple[str, ...]], list[_Item]]:
        """The command line's choices, and the groups that it adds."""
        choices, added = {}, []
        for setting in self._given:
            key = setting.name.lstrip("+~")
            group, _, package = key.partition("@")
            if setting.origin != "key" or not any(os.path.isdir(os.path.join(top, group)) for top in self._folders):
                continue
            options = () if setting.is_null else tuple(setting.items)
            if setting.name.startswith("+"):
                added.append(_Item(group, options, package or None))
            else:
                choices[key] = options
        return choices, added

    def _parts(
        self, name: str, label: str, package: str, chosen_package: str | None, added: Sequence[_Item] = ()
    ) -> Iterator[tuple[Config, str]]:
        """Each file with its package, the last first: a later `override` must be known before its group."""
        self._count += 1
        found = self._find(name) if self._count <= MOST_FILES else None
        if not found:
            self._is_whole &= name.startswith("hydra/")
            return
        path, document = found
        self._is_whole &= document.entries is not None
        header = re.match(r"(?:\s*#.*\n)*?\s*#\s*@package[ :]+(\S+)", document.text)
        package = chosen_package if chosen_package is not None else _joined("", header[1]) if header else package
        items = list(_defaults(document))
        items += [] if _Item(_SELF, None) in items else [_Item(_SELF, None)]
        for item in reversed([*items, *added]):
            if item.name == _SELF:
                yield Config(path, document, "hydra", label), package
            else:
                yield from self._parts_of_item(item, posixpath.dirname(name), package)

    def _parts_of_item(self, item: _Item, folder: str, parent: str) -> Iterator[tuple[Config, str]]:
        full = posixpath.normpath(posixpath.join("/", folder, item.name)).lstrip("/")
        chosen = None if item.package is None else _joined(parent, item.package)
        group = posixpath.dirname(item.name) if item.options is None else item.name
        usual = _joined(parent, group.strip("/").replace("/", "."))
        if item.options is None:
            yield from self._parts(self._filled(full), full, usual, chosen)
            return
        package = usual if chosen is None else chosen
        key = full if package == full.replace("/", ".") else f"{full}@{package or '_global_'}"
        options = self._choices.setdefault(key, item.options)
        for option in () if "override" in item.keywords else reversed(options):
            name = f"{full}/{self._filled(option)}"
            if "optional" not in item.keywords or self._find(name):
                yield from self._parts(name, key, usual, chosen)

    def _filled(self, option: str) -> str:
        return re.sub(r"\$\{([^}]*)\}", lambda match: "".join(self._earlier_choices.get(match[1], ())), option)


def _joined(parent: str, package: str) -> str:
    if package.startswith("_global_"):
        parent, package = "", package.removeprefix("_global_")
    return ".".join(part for part in f"{parent}.{package}".split(".") if part not in ("", "_here_"))


def _defaults(document: Document) -> Iterator[_Item]:
    for entry in document.entries or ():
        if entry.path[0] != "defaults":
            continue
        is_group = len(entry.path) == 3
        for text in [str(entry.path[2])] if is_group else entry.values:
            if item := _ITEM.fullmatch(text):
                options = tuple(option for option in entry.values if option != "null") if is_group else None
                yield _Item(item["name"], options, item["package"], item["keywords"])


def _merged(parts: Sequence[tuple[Config, str]]) -> list[Setting]:
    """Mappings merge, and a later value or list replaces all that stood at its key."""
    root: dict[Any, Any] = {}
    for number, (config, package) in enumerate(parts):
        prefix = tuple(filter(None, package.split(".")))
        for entry in config.document.entries or ():
            if entry.path[0] != "defaults":
                placed = entry._replace(path=(*prefix, *entry.path))
                _insert(root, placed.path, Setting(placed.key, entry.values, "config", None, config, entry), number)
    return list(_leaves(root))


def _insert(node: dict[Any, Any], path: KeyPath, setting: Setting, file_number: int) -> None:
    for step, following in pairwise(path):
        child = node.get(step)
        owner = file_number if isinstance(following, int) else None
        # The key None holds the number of the file that made a list.
        if not isinstance(child, dict) or child.get(None) != owner:
            child = node[step] = {None: owner}
        node = child
    if not (setting.entry and setting.entry.shown == "{}" and isinstance(node.get(path[-1]), dict)):
        node[path[-1]] = setting


def _leaves(node: dict[Any, Any]) -> Iterator[Setting]:
    for child in node.values():
        yield from _leaves(child) if isinstance(child, dict) else [child] * isinstance(child, Setting)
