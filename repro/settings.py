"""A project's settings: `[tool.repro]` in the nearest pyproject.toml."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from repro.errors import ReproError

# The tests of `repro test`, in the order in which they are shown.
TEST_NAMES = ("launch", "trains", "repeats", "resumes", "unchanged", "alike")


class TestOptions(NamedTuple):
    """The `test` table of a launch. All but `framework` are options of `repro test`."""

    only: Sequence[str] = ()
    set: Mapping[str, Any] = {}
    processes: int | None = None
    steps: int | None = None
    resume_args: str | None = None
    base: str | None = None
    versus: str | None = None
    rtol: float | None = None
    deterministic: bool = False
    strict: bool = False
    # For which a device's marker claims the device.
    framework: str = "torch"

    @property
    def names(self) -> list[str]:
        lacking = {"unchanged": not self.base, "alike": not self.versus}
        return [name for name in TEST_NAMES if (name in self.only if self.only else not lacking.get(name))]

    def flags(self, names: Sequence[str]) -> list[str]:
        import json

        words = [f"--set={name}={one if isinstance(one, str) else json.dumps(one)}" for name, one in self.set.items()]
        for name, value in self._asdict().items():
            if name not in ("only", "set", "framework") and value is not None and value is not False:
                words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
        return [f"--only={','.join(names)}", *words]


_OF_A_TEST: Mapping[str, tuple[tuple[type, ...], str]] = {
    "only": ((list,), f"a list of {', '.join(TEST_NAMES)}"),
    "set": ((dict,), "a table"),
    **dict.fromkeys(("processes", "steps"), ((int,), "a whole number")),
    **dict.fromkeys(("resume_args", "base", "versus", "framework"), ((str,), "a text")),
    "rtol": ((int, float), "a number"),
    **dict.fromkeys(("deterministic", "strict"), ((bool,), "true or false")),
}


class NamedLaunch(NamedTuple):
    """One `[[tool.repro.launch]]`."""

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str] = {}
    marks: tuple[str, ...] = ()
    # From the folder of pyproject.toml.
    cwd: str = "."
    test: TestOptions | None = None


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
    launch: tuple[NamedLaunch, ...] = ()


def load_settings(folder: Path) -> Settings:
    path = next(
        (place / "pyproject.toml" for place in (folder, *folder.parents) if (place / "pyproject.toml").is_file()), None
    )
    if not path:
        return Settings(folder)
    try:
        return settings_in(path.read_bytes(), path)
    except OSError as error:
        raise ReproError(f"cannot read {path}: {error.strerror}") from None


def settings_in(content: bytes, path: Path) -> Settings:
    values = {key: _value(key, value, path) for key, value in _table(content, path).items()}
    for name in values.get("launchers", ()):
        check_launcher(name)
    return Settings(path.parent, **values)


def check_launcher(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise ReproError(f"the launcher {name!r} must be a program's plain name, without a folder or arguments")
    return name


def _table(content: bytes, path: Path) -> dict[str, Any]:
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
        if _is_a_table_of_texts(value):
            return {name: str(item) for name, item in value.items()}
        wanted = "a table of texts"
    elif key == "launch":
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            return _launches(value, path)
        wanted = "tables that each start with [[tool.repro.launch]], in double brackets"
    else:
        raise ReproError(f"{path}: [tool.repro] has no setting {key!r}; choose from {', '.join(Settings._fields[1:])}")
    raise ReproError(f"{path}: [tool.repro] {key} must be {wanted}")


def _is_a_table_of_texts(value: Any) -> bool:
    return isinstance(value, dict) and all(type(item) in (str, int) for item in value.values())


def _launches(tables: list[dict[str, Any]], path: Path) -> tuple[NamedLaunch, ...]:
    launches: dict[str, NamedLaunch] = {}
    for number, table in enumerate(tables, 1):
        try:
            launch = _launch(table)
            # Its golden is named after it, also on a disk that ignores case.
            if launches.setdefault(launch.name.lower(), launch) is not launch:
                raise ValueError("another launch has that name")
        except ValueError as error:
            raise ReproError(
                f"{path}: [[tool.repro.launch]] {table.get('name', f'number {number}')}: {error}"
            ) from None
    return tuple(launches.values())


def _launch(table: dict[str, Any]) -> NamedLaunch:
    for key in table.keys() - set(NamedLaunch._fields):
        raise ValueError(f"it has no setting {key!r}; choose from {', '.join(NamedLaunch._fields)}")
    name, command, cwd = table.get("name"), table.get("command"), table.get("cwd", ".")
    marks, env = table.get("marks", []), table.get("env", {})
    words = shlex.split(command.replace("\\\n", " ")) if isinstance(command, str) else command
    marks = [marks] if isinstance(marks, str) else marks
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,199}", name)):
        raise ValueError("it needs a name of letters, digits, dots and dashes")
    if not (isinstance(words, list) and words and all(isinstance(word, str) for word in words)):
        raise ValueError('it needs a command, such as "scripts/train.sh --nnodes 2"')
    if not (
        isinstance(marks, list) and all(isinstance(one, str) and re.fullmatch(r"[A-Za-z]\w*", one) for one in marks)
    ):
        raise ValueError('marks must be a list of names, such as ["npu"]')
    if not _is_a_table_of_texts(env) or not isinstance(cwd, str):
        raise ValueError("env must be a table of texts, and cwd a folder's name")
    return NamedLaunch(
        name,
        tuple(words),
        {key: str(item) for key, item in env.items()},
        tuple(marks),
        cwd,
        _test_options(table.get("test")),
    )


def _test_options(table: Any) -> TestOptions | None:
    if table is None or table is False:
        return None
    if table is not True and not isinstance(table, dict):
        raise ValueError("test must be a table of options, such as { steps = 8 }")
    given = {} if table is True else {key.replace("-", "_"): value for key, value in table.items()}
    for key, value in given.items():
        if key not in _OF_A_TEST:
            raise ValueError(f"test has no option {key!r}; choose from {', '.join(_OF_A_TEST)}")
        kinds, wanted = _OF_A_TEST[key]
        if type(value) not in kinds or (key == "only" and not all(name in TEST_NAMES for name in value)):
            raise ValueError(f"test.{key} must be {wanted}")
    return TestOptions(**{**given, "set": dict(_dotted(given.get("set", {})))})


def _dotted(table: Mapping[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    """With no quotes, TOML reads `model.layers = 2` as a table in a table."""
    for name, value in table.items():
        yield from _dotted(value, f"{start}{name}.") if isinstance(value, dict) else [(start + name, value)]
