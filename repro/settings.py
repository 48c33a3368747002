"""A project's settings: `[tool.repro]` in the nearest pyproject.toml."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from repro.errors import ReproError


class Settings(NamedTuple):
    root: Path
    # Further programs that count as launchers.
    launchers: tuple[str, ...] = ()
    # Globs of the scripts that each get a golden test, and the folder of those goldens.
    scripts: tuple[str, ...] = ()
    goldens: str = "goldens"
    # Variables that the plugin's traces get.
    env: Mapping[str, str] = {}
    # Codes that no check reports.
    ignore: tuple[str, ...] = ()
    # Let the umask decide who reads a record, in place of its owner alone.
    share_runs: bool = False
    # Default options of `repro submit`.
    slurm: Mapping[str, object] = {}
    kubernetes: Mapping[str, object] = {}


def load_settings(folder: Path) -> Settings:
    path = next(
        (place / "pyproject.toml" for place in (folder, *folder.parents) if (place / "pyproject.toml").is_file()), None
    )
    if not path:
        return Settings(folder)
    values = {key: _value(key, value, path) for key, value in _table(path).items()}
    for name in values.get("launchers", ()):
        check_launcher(name)
    return Settings(path.parent, **values)


def check_launcher(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise ReproError(f"the launcher {name!r} must be a program's plain name, without a folder or arguments")
    return name


def _table(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ReproError(f"cannot read {path}: {error.strerror}") from None
    # Most projects have no settings of ours, and their file is no business of ours.
    if not re.search(rb"tool\W+repro\b", content):
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return dict(tomllib.loads(content.decode("utf-8-sig")).get("tool", {}).get("repro", {}))
    except (ValueError, TypeError) as error:
        raise ReproError(f"{path}: broken TOML: {error}") from None


def _value(key: str, value: Any, path: Path) -> Any:
    if key in ("launchers", "scripts", "ignore"):
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list) and all(isinstance(name, str) and name and name[0] != "/" for name in names):
            return tuple(names)
        wanted = "a list of texts, none of them an absolute path"
    elif key in ("slurm", "kubernetes"):
        if isinstance(value, dict) and all(isinstance(item, str | int | float | list) for item in value.values()):
            return value
        wanted = "a table of options, with a time in quotes"
    elif key == "share_runs":
        if isinstance(value, bool):
            return value
        wanted = "true or false"
    elif key == "goldens":
        if isinstance(value, str):
            return value
        wanted = "a folder's name"
    elif key == "env":
        if isinstance(value, dict) and all(type(item) in (str, int) for item in value.values()):
            return {name: str(item) for name, item in value.items()}
        wanted = "a table of texts"
    else:
        raise ReproError(f"{path}: [tool.repro] has no setting {key!r}; choose from {', '.join(Settings._fields[1:])}")
    raise ReproError(f"{path}: [tool.repro] {key} must be {wanted}")
