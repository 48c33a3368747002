"""The builder of a recipe file: a method for each thing that a launch script does."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from repro.errors import ReproError
from repro.plan import Command, Echo, EnvChange, Launch, Mkdir, Plan
from repro.plan.arguments import is_key
from repro.plan.job import job_of
from repro.plan.secrets import mask_text
from repro.recipes.kit.builder import PlanBuilder
from repro.recipes.kit.context import Context
from repro.recipes.kit.trainer_args import Flags, Overrides

# A loop over the arguments that has no case for one of them never shifts, and would run forever.
_MOST_LOOKS = 100_000


class Script(PlanBuilder):
    def __init__(self, target: str, context: Context) -> None:
        """`target` is the script's name, which a shell call gets as `$0`."""
        super().__init__(target, context)
        self.cwd = str(context.workdir)
        self._arguments = list(context.trainer_args)
        self._has_read_arguments = context.reads_arguments
        self._looks = 0
        self._sourced: dict[str, str] = {}

    @property
    def arguments(self) -> list[str]:
        """`"$@"`."""
        self._has_read_arguments = True
        self._looks += 1
        if self._looks > _MOST_LOOKS:
            raise ReproError(f"{self.target} does not take the argument {mask_text(''.join(self._arguments[:1]))!r}")
        return list(self._arguments)

    def argument(self, position: int, required: bool = False) -> str:
        """`$1` is position 1. An absent one is empty, or with `required` an error, as under `set -u`."""
        if required and position > len(self._arguments):
            raise ReproError(f"{self.target} needs at least {position} argument(s)")
        return "".join(self.arguments[position - 1 : position])

    def shift(self, count: int = 1) -> None:
        if count > len(self.arguments):
            raise ReproError(f"{self.target} needs {count - len(self._arguments)} more argument(s)")
        del self._arguments[:count]
        self._looks = 0

    def env(self, name: str, required: bool = False) -> str:
        """A variable of the caller, of an export or of a sourced file. An absent one is like an absent argument."""
        if required and name not in self.environ and name not in self._sourced:
            raise ReproError(f"{self.target} needs the variable {name}; export it, or pass it with --env")
        return self.environ.get(name, self._sourced.get(name, ""))

    def require(self, value: str, complaint: str) -> str:
        if not value:
            raise ReproError(complaint)
        return value

    def refusal(self, status: int = 1) -> ReproError:
        """For `exit`. No step runs then, so it says what was echoed last."""
        said = list(takewhile(lambda step: isinstance(step, Echo), reversed(self.steps)))
        text = "\n".join(step.line for step in reversed(said) if isinstance(step, Echo)).strip()
        return ReproError(mask_text(text, self.secrets) or f"{self.target} cannot go on with these options", status)

    def secret(self, name: str) -> str:
        """It comes from the caller, so that the recipe does not hold it."""
        if not (value := self.context.environ.get(name, "")):
            self.warn(f"{self.target} had a secret in {name}; export it, or pass it with --env")
        self.secrets += filter(None, [value := self.env(name) or value])
        return value

    def assign(self, name: str, value: object) -> None:
        """`NAME=value` with no `export`, which reaches a trainer only if the name is exported already."""
        if name in self.environ:
            self.export({name: value})

    def date(self, layout: str) -> str:
        """As `date +LAYOUT`."""
        return time.strftime(layout.replace("%s", str(self.context.seconds())), self.context.now())

    def random(self) -> int:
        """`$RANDOM`."""
        return self.context.random_number()

    def exists(self, path: str, kind: str = "") -> bool:
        """`kind` is "file" or "folder"."""
        test = {"": os.path.exists, "file": os.path.isfile, "folder": os.path.isdir}[kind]
        return bool(path) and test(self._path(path))

    def output(self, command: str, /, **variables: object) -> str:
        """`$(command)`. It runs while the plan is made, also in a dry run."""
        return self._ask(command, variables)[1].rstrip("\n")

    def succeeds(self, command: str, /, **variables: object) -> bool:
        """`if command`, which also runs while the plan is made."""
        return self._ask(command, variables)[0] == 0

    def _ask(self, command: str, variables: Mapping[str, object]) -> tuple[int, str]:
        return self.context.shell(self._bash(command), self._with(variables), Path(self.cwd))

    def _bash(self, command: str) -> list[str]:
        return ["bash", "-c", command, self.target, *self._arguments]

    def _with(self, variables: Mapping[str, object]) -> dict[str, str]:
        return {
            **self._sourced,
            **self.environ,
            "PWD": self.cwd,
            **{name: str(value) for name, value in variables.items()},
        }

    def cd(self, folder: str) -> None:
        self.cwd = os.path.normpath(self._path(folder))

    def _path(self, name: str | Path) -> Path:
        return Path(self.cwd, name)

    def source(self, path: str | Path) -> None:
        """A file that is missing only warns, as bash goes on too."""
        if not self._path(path).is_file():
            self.warn(f"{self._path(path)} is missing, so the run goes on without what it sets")
            return
        sourced = replace(self.context, workdir=Path(self.cwd)).source(self._path(path), self.environ)
        self._changes += sourced.env_changes
        self._sourced |= sourced.variables

    def echo(self, line: str) -> None:
        """In its turn among the steps."""
        self.add(Echo(line))

    def mkdir(self, *folders: str) -> None:
        self.add(*(Mkdir(os.path.normpath(self._path(folder))) for folder in folders))

    def run(self, argv: Iterable[object], env: Mapping[str, object] | None = None, may_fail: bool = False) -> None:
        """A program that is no trainer."""
        if words := tuple(map(str, argv)):
            self.add(Command(words, self.cwd, self._changes_with(env), may_fail=may_fail))

    def shell(self, command: str, /, may_fail: bool = False, **variables: object) -> None:
        """A step in bash, for a pipeline or for a report on the trainer's log."""
        self.run(self._bash(command), variables, may_fail)

    def launch(
        self,
        argv: Iterable[object],
        log: str | Path | None = None,
        env: Mapping[str, object] | None = None,
        **details: Any,
    ) -> None:
        """`env` is for this launch alone. `output=FILE` sends its standard output to that file only."""
        if "output" in details:
            details["output"] = os.path.normpath(self._path(details["output"]))
        path = os.path.normpath(self._path(log)) if log else None
        if path and Mkdir(os.path.dirname(path)) not in self.steps and os.path.dirname(path) != self.cwd:
            self.mkdir(os.path.dirname(path))
        self.add(Launch(tuple(map(str, argv)), self.cwd, self._changes_with(env), path, **details))

    def _changes_with(self, env: Mapping[str, object] | None) -> tuple[EnvChange, ...]:
        overridden = {change.name for change in self.context.env_overrides}
        own = (EnvChange("set", name, str(value)) for name, value in (env or {}).items() if name not in overridden)
        return (*self.env_changes, *own)

    def build(self) -> Plan:
        """A recipe that reads no arguments gives them to its last trainer, in place of its own of the same name."""
        launches = [(index, step) for index, step in enumerate(self.steps) if isinstance(step, Launch)]
        if self._arguments and not self._has_read_arguments and launches:
            index, last = launches[-1]
            start = job_of(last, {}).arguments_at
            kind = Overrides if all(map(is_key, (*self._arguments, *last.argv[start:]))) else Flags
            self.steps[index] = replace(
                last, argv=(*last.argv[:start], *kind.of(last.argv[start:]).update(self._arguments))
            )
        return super().build()
