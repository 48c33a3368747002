"""The Python twin of legacy_sh/shared/parse_options.sh."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from repro.compat.sourcing import source
from repro.errors import ReproError
from repro.plan.environment import EnvChange, apply_changes, is_variable_name

_BOOLEANS = ("true", "false")
_PRINTF = {r"\n": "\n", r"\t": "\t", r"\r": "\r", r"\\": "\\", r"\e": "\033", r"\033": "\033", "%%": "%", "%s": ""}


class OptionsExit(ReproError):
    """The script would end here, after `--help` or a wrong call, with this text on the named stream."""

    def __init__(self, message: str, status: int = 1, stream: str = "stderr") -> None:
        super().__init__(message, status)
        self.stream = stream


class UnknownOption(OptionsExit):
    """The script has no variable for this flag."""

    def __init__(self, flag: str) -> None:
        super().__init__(f"invalid option {flag}")
        self.flag = flag


class ParsedOptions(NamedTuple):
    variables: Mapping[str, str]
    positional: tuple[str, ...]
    # What config files exported, and options that named an environment variable.
    env_changes: tuple[EnvChange, ...]


def parse_options(
    argv: Sequence[str],
    variables: Mapping[str, str],
    environ: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> ParsedOptions:
    """Set `variables` from `--config FILE` and `--name value`, as a script under `set -e` would."""
    environ, cwd = environ or {}, cwd or Path.cwd()
    values = dict(variables)
    changes: list[EnvChange] = []
    for config in _config_files(argv):
        path = cwd / config
        if not config or path.is_dir() or not os.access(path, os.R_OK):
            raise OptionsExit(f"missing config '{config}'", stream="stdout")
        values["config"] = config
        sourced = source(path, apply_changes(changes, environ), cwd, values, stop_at_error=True)
        values.update(sourced.variables)
        changes += sourced.env_changes

    exported = apply_changes(changes, environ)
    rest = list(reversed(argv))
    while rest and (rest[-1].startswith("--") or rest[-1] == "-h"):
        word = rest.pop()
        if word == "--":
            break
        if word in ("-h", "--help"):
            raise OptionsExit(_help(values.get("help_message", exported.get("help_message", ""))), status=0)
        flag, equals, attached = word.partition("=")
        name = flag[2:].replace("-", "_")
        value = attached if equals else rest.pop() if rest else None
        values[name] = _checked(flag, value, values.get(name, exported.get(name)) if _is_settable(name) else None)
        if name in exported:
            changes.append(EnvChange("set", name, values[name]))

    if values.get("cmd", exported.get("cmd")) == "":
        raise OptionsExit("empty argument to --cmd option")
    return ParsedOptions(values, tuple(reversed(rest)), tuple(changes))


def _config_files(argv: Sequence[str]) -> Iterator[str]:
    for index, word in enumerate(argv):
        if word == "--":
            return
        if word.startswith("--config="):
            yield word.partition("=")[2]
        elif word == "--config" and index + 1 < len(argv):
            yield argv[index + 1]


def _is_settable(name: str) -> bool:
    # Bash would evaluate what is stored in PS4 or BASH_ENV.
    return is_variable_name(name) and name not in ("_", "PS4") and not name.startswith(("BASH", "_po_"))


def _checked(flag: str, value: str | None, current: str | None) -> str:
    if current is None and flag != "--config":
        raise UnknownOption(flag)
    if current in _BOOLEANS and value not in _BOOLEANS:
        raise OptionsExit(f'expected "true" or "false": {flag} {value or ""}')
    if value is None:
        raise OptionsExit(f"option {flag} needs a value")
    return value


def _help(message: str) -> str:
    """Scripts write `help_message` as a printf format."""
    return re.sub("|".join(map(re.escape, _PRINTF)), lambda match: _PRINTF[match[0]], message) or "No help found."
