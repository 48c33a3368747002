"""The builder of a recipe: a method for each thing that a launch script does."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from repro.compat.command_text import LOOKS_LIKE_A_LOG, without_log
from repro.errors import ReproError
from repro.masking.secrets import mask_argv, mask_text
from repro.plan import Chmod, Command, Download, Echo, EnvChange, Launch, Mkdir, Summary, Ulimit
from repro.recipes.kit.ascend import source_ascend
from repro.recipes.kit.shell_queries import ShellQueries

# As `declare -f` prints a function, with one command to a line.
_LASTS = r"(?m)^\s*((export|cd|source|\.|unset|exit)\s|[A-Z_0-9]+\+?=\S*;?$)"


class Script(ShellQueries):
    def require(self, value: str, complaint: str) -> str:
        if not value:
            raise ReproError(complaint)
        return value

    def refusal(self, status: int = 1) -> ReproError:
        """For `exit`. It says what was echoed last. Before the first launch, no step runs at all."""
        said: list[str] = []
        while self.steps and isinstance(last := self.steps[-1], Echo):
            said.insert(0, last.line)
            self.steps.pop()
        if self._will_launch or (self._will_run and self._has_caught_up):
            self.wait()
            self.catch_up()
        text = mask_text("\n".join(said).strip(), self.secrets)
        return ReproError(text or f"{self.target} cannot go on with these options", status)

    def echo(self, line: str) -> None:
        """In its turn among the steps."""
        self.add(Echo(line))

    def mkdir(self, *folders: str) -> None:
        self.add(*(Mkdir(self.absolute(folder)) for folder in folders))

    def ulimit(self, flag: str, value: object) -> None:
        """For the later steps."""
        self.add(Ulimit(flag, str(value)))

    def chmod(self, path: str | Path, file_mode: str, dir_mode: str | None = None) -> None:
        """For what the run writes at or under `path`, also after a failure."""
        self.add(Chmod(str(Path(self.cwd, path)), file_mode, dir_mode))

    def print_throughput(self, log: str | Path, global_batch_size: int) -> None:
        """From the log's "elapsed time per iteration"."""
        self.add(Summary(str(Path(self.cwd, log)), global_batch_size))

    def download(self, url: str, folder: str | Path, archive_root: str, **details: Any) -> None:
        """Fill `folder` with what a tar archive has under `archive_root`."""
        self.add(Download(url, str(Path(self.cwd, folder)), archive_root, **details))

    def source_ascend(self, choice: str | None, toolkit: str, *add_ons: str) -> None:
        """`choice` is the value of an option such as `--ascend-env`, which replaces the other files."""
        source_ascend(self, choice, toolkit, *add_ons)

    def run(self, argv: Iterable[object], env: Mapping[str, object] | None = None, may_fail: bool = False) -> None:
        """A program that is not a trainer."""
        words = tuple(map(str, argv))
        if words and words[0] in self._functions:
            if re.search(_LASTS, self._functions[words[0]]):
                raise ReproError(
                    f"{self.target} calls {words[0]}, a sourced function whose effects on the shell would be lost"
                )
            errexit = "set -e; " if self._has_errexit and not may_fail else ""
            argv, own = self._in_bash(f'{errexit}{words[0]} "$@"', words[1:], {})
            self.add(Command(tuple(argv), self.cwd, self._changes_with({**own, **(env or {})}), may_fail=may_fail))
        elif words:
            self.add(Command(words, self.cwd, self._changes_with(env), may_fail=may_fail))

    def shell(
        self, command: str, /, may_fail: bool = False, arguments: Sequence[str] | None = None, **variables: object
    ) -> None:
        """A step in bash, for a pipeline or for a report on the trainer's log. `arguments` replace the script's."""
        self.run(*self._in_bash(command, arguments, variables), may_fail)

    def wait(self, *jobs: str, may_fail: bool = False) -> None:
        """For all jobs in the background, or for those of these ids. The last of these gives the status."""
        if not jobs:
            self._wait_for_all()
        elif self._has_jobs:
            self.add(Command(("wait", *jobs), self.cwd, self.env_changes, may_fail=may_fail))

    def tries(self, command: str, /, arguments: Sequence[str] | None = None, **variables: object) -> bool:
        """`if command`, for one that changes something: it is a step, which a dry run takes to succeed."""
        self.shell(command, True, arguments, **variables)
        return self.catch_up() == 0

    def launch(
        self,
        argv: Iterable[object],
        log: str | Path | None = None,
        env: Mapping[str, object] | None = None,
        **details: Any,
    ) -> None:
        """`env` is for this launch alone. `output=FILE` takes its standard output; `appends=True` adds to the log."""
        details |= {name: self.absolute(details[name]) for name in ("output", "error_log") if name in details}
        path = self._log_path(log) if log else None
        for folder in map(os.path.dirname, filter(None, (path, details.get("error_log")))):
            if folder not in self._folders and folder != self.cwd:
                self.add(Mkdir(folder))
        self.add(Launch(tuple(map(str, argv)), self.cwd, self._changes_with(env), path, **details))

    def launch_line(self, line: str, **details: Any) -> None:
        """`eval` of one launch: bash reads its quotes. It may begin with variables, and end in a log."""
        if self._will_write and re.search(r"[*?`]|\$\(", re.sub(r"\\.|'[^']*'", "", line)):
            self.catch_up()
        command, sign, file = without_log(line)
        words = self.words(command)
        for path in self.words(file) if file else ():
            is_data = sign == ">" and not re.search(LOOKS_LIKE_A_LOG, path)
            details |= {"output": path} if is_data else {"log": path, "appends": sign.endswith(">>")}
        env = {}
        while len(words) > 1 and (assignment := re.fullmatch(r"(?s)([A-Za-z_]\w*)=(.*)", words[0])):
            env[assignment[1]] = assignment[2]
            words.pop(0)
        if words:
            self.launch(words, env=env, **details)

    def words(self, text: str) -> list[str]:
        """As `eval` reads the words of one command."""
        # Inside an array, an operator is a syntax error, so that no command of the text starts.
        reader = (
            'set -u; eval "words=($text\n)" 2>/dev/null && for word in "${words[@]}"; do printf "%s\\0" "$word"; done'
        )
        status, printed = self._ask(reader, None, {"text": text})
        if status or "\n" in re.sub(r"(?s)\\.|'[^']*'|\"(\\.|[^\"\\])*\"", "", text.strip()):
            shown = mask_text(" ".join(mask_argv(text.split())), self.secrets)
            raise ReproError(
                f"{self.target}: this is more than one command, or reads a variable that is not exported: {shown}"
            )
        return printed.split("\0")[:-1]

    def _log_path(self, log: str | Path) -> str:
        """An absolute Path stays as it is, so that other steps can name the same file."""
        return str(log) if isinstance(log, Path) and log.is_absolute() else self.absolute(log)

    def _changes_with(self, env: Mapping[str, object] | None) -> tuple[EnvChange, ...]:
        overridden = {change.name for change in self.context.env_overrides}
        own = (EnvChange("set", name, str(value)) for name, value in (env or {}).items() if name not in overridden)
        return (*self.env_changes, *own)
