"""What a recipe file asks of the world. The steps that could change an answer run first."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from repro.compat import yaml_grep
from repro.compat.sourcing import SIZE_LIMIT_BYTES, Sourced
from repro.recipes.kit.nodes import is_allocated
from repro.recipes.kit.shell_state import ShellState, Unset

# These are programs too, but for what `conda` and `module` below do.
_MANAGERS = ("conda", "mamba", "micromamba", "module", "command_not_found_handle")
_PIPEFAIL = "set -o pipefail; "
_CONDA_HOOK = 'eval "$("${CONDA_EXE:-conda}" shell.bash hook)"'


class ShellQueries(ShellState):
    def date(self, layout: str) -> str:
        """As `date +LAYOUT`."""
        if self._will_launch and not self._has_jobs:
            self.catch_up()
        return time.strftime(layout.replace("%s", str(self.context.seconds())), self.context.now())

    def random(self) -> int:
        """`$RANDOM`."""
        return self.context.random_number()

    def pid(self) -> int:
        """`$$`."""
        return self.context.process_id()

    def exists(self, path: str, kind: str = "") -> bool:
        """`kind` is "file" or "folder"."""
        if self._will_write or (kind != "file" and self.absolute(path) in self._folders):
            self.catch_up()
        test = {"": os.path.exists, "file": os.path.isfile, "folder": os.path.isdir}[kind]
        return bool(path) and test(os.path.join(self.cwd, path))

    def glob(self, *patterns: str) -> list[str]:
        """In bash's order. A pattern that matches nothing stays as it is."""
        if not any(re.search(r"[*?\[]", pattern) for pattern in patterns):
            return list(patterns)
        if self._will_write or self._folders:
            self.catch_up()
        return self._ask("IFS=; printf '%s\\0' $@", patterns, {})[1].split("\0")[:-1]

    def lines(self, path: str, raw: bool = True) -> list[str]:
        """As `while read -r; done < path`, which leaves out a last line with no end. Without `raw`, as without -r."""
        if self._will_write:
            self.catch_up()
        text = self._ask('cat -- "$1"', [path], {})[1]
        return (text if raw else re.sub(r"\\\n|\\(.)", r"\1", text)).split("\n")[:-1]

    def parse_yaml2(self, path: str, key: str) -> str:
        """Return what `$(parse_yaml2 PATH KEY)` of pglbox_util.sh gives."""
        if not self.exists(path, "file"):
            self.warn(f"{self.target} reads {key} from {path}, which is missing, so the value is empty")
            return ""
        text = os.fsdecode(self.context.read_bytes(Path(self.cwd, path), SIZE_LIMIT_BYTES))
        return yaml_grep.parse_yaml2(text, key).rstrip("\n")

    def evaluate(
        self, command: str, /, may_fail: bool = True, arguments: Sequence[str] | None = None, **variables: object
    ) -> str:
        """`$(command)`, for one that reads nothing of what the steps write."""
        if self.context.guesses and re.match(r"(set [^;]*; )*srun ", command) and not is_allocated(self.environ):
            self.warn(f"{self.target} asks srun, which here would wait in the queue; the plan has an empty answer")
            return ""
        status, printed = self._ask(command, arguments, variables)
        if status and not may_fail:
            self.context.give_up(f"{self.target}: `{command[:80]}` ended with status {status}", status, "failures")
        return printed.rstrip("\n")

    def output(
        self, command: str, /, may_fail: bool = True, arguments: Sequence[str] | None = None, **variables: object
    ) -> str:
        """`$(command)`. It runs while the plan is made, also in a dry run."""
        if self._will_run:
            self.catch_up()
        return self.evaluate(command, may_fail, arguments, **variables)

    def succeeds(self, command: str, /, arguments: Sequence[str] | None = None, **variables: object) -> bool:
        """`if command`, which also runs while the plan is made."""
        if self._will_run:
            self.catch_up()
        return self._ask(command, arguments, variables)[0] == 0

    def _ask(self, command: str, arguments: Sequence[str] | None, variables: Mapping[str, object]) -> tuple[int, str]:
        argv, own = self._in_bash(command, arguments, variables)
        return self.context.shell(argv, {**self.environ, "PWD": self.cwd, **own}, Path(self.cwd))

    def _in_bash(
        self, command: str, arguments: Sequence[str] | None, variables: Mapping[str, object]
    ) -> tuple[list[str], dict[str, str]]:
        """The command line, and the variables that it needs beside the exported ones."""
        defined: set[str] = set()
        while called := (set(re.findall(r"[\w:.-]+", command)) & self._functions.keys()) - defined:
            defined |= called
            command = "".join(self._functions[name] for name in sorted(called)) + command
        if self._has_pipefail and "|" in command and not command.startswith(_PIPEFAIL):
            command = _PIPEFAIL + command
        environ, named = self.environ, set(re.findall(r"\w+", command))
        sourced = {n: v for n, v in {**self._sourced, **self._arrays}.items() if n in named and n not in environ}
        given = {name: value for name, value in {**sourced, **variables}.items() if not isinstance(value, Unset)}
        arrays = [f"{name}=({shlex.join(value)}); " for name, value in given.items() if isinstance(value, list)]
        texts = {name: str(value) for name, value in given.items() if not isinstance(value, list)}
        # The programs that it starts get only what the script exported.
        private = " ".join(name for name in texts if name not in environ)
        text = f"export -n {private}; " * bool(private) + "".join(arrays) + command
        return ["bash", "-c", text, self.target, *(self._arguments if arguments is None else arguments)], texts

    def source(
        self, path: str | Path, /, required: bool = False, export_all: bool = False, **variables: object
    ) -> None:
        """`export_all` is `set -a`, and the file sees `variables` too. Unless `required`, a missing one only warns."""
        if self._will_write:
            self.catch_up()
        file = Path(self.cwd, path)
        if not file.is_file() and required:
            self.block(f"{file} is missing, and {self.target} needs what it sets")
            return
        if not file.is_file():
            self.warn(f"{file} is missing, so the run goes on without what it sets")
            return
        declared = {**self._sourced, **{name: str(value) for name, value in variables.items()}}
        wanted = {
            "allexport": export_all,
            "pipefail": self._has_pipefail,
            "errexit": required and self._has_errexit and self.context.stops_at_failures(),
        }
        options = [f"-o {name}" for name, is_on in wanted.items() if is_on]
        commands = f"set {' '.join(options)}; . {shlex.quote(str(file))}; set +a" if options else None
        self._take(replace(self.context, workdir=Path(self.cwd)).source(file, self.environ, declared, commands))

    def conda(self, *words: str) -> None:
        """`conda activate NAME` or `conda deactivate`. With no words, conda's hook alone."""
        self._load(" && ".join([_CONDA_HOOK, *[shlex.join(["conda", *words])] * bool(words)]), ["conda", *words])

    def module(self, *words: str) -> None:
        """`module load NAME` and the like."""
        self._load(shlex.join(["module", *words]), ["module", *words])

    def _load(self, text: str, words: Sequence[str]) -> None:
        if self._will_write:
            self.catch_up()
        context = replace(self.context, workdir=Path(self.cwd))
        sourced = context.source(Path(words[0]), self.environ, self._sourced, text)
        if sourced.status:
            self.warn(f"`{shlex.join(words)}` ended with status {sourced.status}, so the environment may be incomplete")
        self._take(sourced)

    def _take(self, sourced: Sourced) -> None:
        self._changes += sourced.env_changes
        self._sourced |= sourced.variables
        self._arrays |= sourced.arrays
        self._has_pipefail |= sourced.has_pipefail
        self._functions |= {name: text for name, text in sourced.functions.items() if name not in _MANAGERS}
