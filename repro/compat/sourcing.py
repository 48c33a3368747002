"""Sourcing a shell file in real bash, to learn what it sets."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from repro.compat.files import BOM, read_shell_file
from repro.compat.programs import find_bash
from repro.errors import ReproError
from repro.plan.environment import EnvChange, changes_between

TIME_LIMIT_SECONDS = 60
SIZE_LIMIT_BYTES = 1 << 20

_BASH_OWN = {"_", "PWD", "OLDPWD", "SHLVL", "RANDOM", "SRANDOM", "SECONDS", "LINENO", "PIPESTATUS", "FUNCNAME"}
_BASH_OWN_PREFIXES = ("BASH", "EPOCH", "HISTCMD", "SHELLOPTS", "DIRSTACK", "_repro_", "_REPRO_")

# Arguments: a descriptor for the report, the file, "-e" or "+e", then names and values to declare.
# The report is six NUL-separated lists, each ended by an empty name, then the file's status,
# with a + after it where pipefail is on.
# The fifth has an array's name once for each of its members, and the last has the functions.
_DRIVER = r"""
exec 197>&"$1"
_repro_sourced=$2 _repro_errexit=$3
shift 3
while (($#)); do printf -v "$1" %s "$2"; shift 2; done
_repro_report() (
  trap - DEBUG
  local IFS=$'\n' _repro_kind _repro_name
  for _repro_kind in -v -e; do
    for _repro_name in $(compgen "$_repro_kind"); do printf '%s\0%s\0' "$_repro_name" "${!_repro_name}"; done
    printf '\0\0'
  done
) >&197
_repro_report
set "$_repro_errexit"
. "$_repro_sourced"
{ _repro_status=$?; set +euxv; unset IFS; } 2>/dev/null
_repro_report
trap - DEBUG
for _repro_name in $(compgen -A arrayvar); do
  _repro_members=$_repro_name[@]
  for _repro_one in "${!_repro_members}"; do printf '%s\0%s\0' "$_repro_name" "$_repro_one"; done
done >&197
printf '\0\0' >&197
for _repro_name in $(compgen -A function); do
  printf '%s\0' "$_repro_name"; declare -f -- "$_repro_name"; printf '\0'
done >&197
[[ ! -o pipefail ]] || _repro_status+=+
printf '\0\0%s' "$_repro_status" >&197
"""


class Sourced(NamedTuple):
    # Those that the file gave a new value, exported or not.
    variables: Mapping[str, str]
    env_changes: tuple[EnvChange, ...]
    status: int
    arrays: Mapping[str, list[str]] = {}
    functions: Mapping[str, str] = {}
    has_pipefail: bool = False


def source(
    path: Path,
    environ: Mapping[str, str],
    cwd: Path,
    variables: Mapping[str, str] | None = None,
    stop_at_error: bool = False,
    commands: str | None = None,
) -> Sourced:
    """Run the file, or `commands` in its place, as `. path` would. What it prints goes to standard error.

    `variables` are declared first.
    """
    import tempfile

    text = read_shell_file(path, SIZE_LIMIT_BYTES) if commands is None else os.fsencode(commands)
    clean_text = text.removeprefix(BOM).replace(b"\r\n", b"\n")
    with tempfile.TemporaryFile() as report, tempfile.TemporaryFile() as clean_copy:
        # Env scripts find their folder through BASH_SOURCE, so the copy serves only where bash would misread the file.
        name = str(path)
        if commands or clean_text != text or not path.is_file():
            clean_copy.write(clean_text)
            clean_copy.seek(0)
            name = f"/dev/fd/{clean_copy.fileno()}"
        declared = [word for pair in (variables or {}).items() for word in pair]
        arguments = [str(report.fileno()), name, "-e" if stop_at_error else "+e", *declared]
        status = _run_driver(path, arguments, environ, cwd, (report.fileno(), clean_copy.fileno()))
        report.seek(0)
        *pairs, file_status = map(os.fsdecode, report.read().split(b"\0"))
    if not file_status:
        raise ReproError(f"{path} stopped with status {status} while it was sourced; `bash -ex {path}` shows where")
    *variable_lists, members, functions = _lists(pairs)
    shell_before, exported_before, shell_after, exported_after = map(dict, variable_lists)
    arrays: dict[str, list[str]] = {}
    for name, member in members:
        arrays.setdefault(name, []).append(member)
    changed = {name: value for name, value in shell_after.items() if shell_before.get(name) != value}
    exports = changes_between(exported_before, exported_after)
    return Sourced(changed, exports, int(file_status.rstrip("+")), arrays, dict(functions), file_status.endswith("+"))


def _run_driver(path: Path, arguments: list[str], environ: Mapping[str, str], cwd: Path, fds: tuple[int, ...]) -> int:
    import signal
    import subprocess

    argv = [find_bash(), "--norc", "-c", _DRIVER, str(path), *arguments]
    with subprocess.Popen(
        argv, env=environ, cwd=cwd, stdin=subprocess.DEVNULL, stdout=2, pass_fds=fds, start_new_session=True
    ) as shell:
        try:
            return shell.wait(TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise ReproError(f"{path} did not finish in {TIME_LIMIT_SECONDS} s; it should only set variables") from None
        finally:
            if shell.returncode is None:
                os.killpg(shell.pid, signal.SIGKILL)


def _lists(words: list[str]) -> list[list[tuple[str, str]]]:
    lists: list[list[tuple[str, str]]] = [[]]
    for name, value in zip(words[::2], words[1::2], strict=True):
        if not name:
            lists.append([])
        elif name not in _BASH_OWN and not name.startswith(_BASH_OWN_PREFIXES):
            lists[-1].append((name, value))
    return lists[:-1]
