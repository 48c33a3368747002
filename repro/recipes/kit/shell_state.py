"""What a script's shell holds: its arguments, its variables and its directory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from repro.compat.getopts import getopts
from repro.errors import ReproError
from repro.masking.secrets import mask_text
from repro.messages import counted
from repro.recipes.kit.context import Context
from repro.recipes.kit.stages import StagedBuilder

# A loop over the arguments that has no case for one of them never shifts, and would run forever.
_MOST_LOOKS = 100_000


class Unset(str):
    """The empty text of a variable that is not set."""

    name: str


class ShellState(StagedBuilder):
    def __init__(self, target: str, context: Context) -> None:
        """`target` is the script's name, which a shell call gets as `$0`."""
        super().__init__(target, context)
        self.cwd = self._previous = str(context.workdir)
        self._arguments = list(context.trainer_args)
        self._looks = 0
        # `$OPTIND`.
        self.next_argument = 1
        self._pushed: list[str] = []
        # What sourced files have set, exported or not.
        self._sourced: dict[str, str] = {}
        self._arrays: dict[str, list[str]] = {}
        self._functions: dict[str, str] = {}
        self._has_pipefail = self._has_errexit = False

    @property
    def arguments(self) -> list[str]:
        """`"$@"`."""
        self._for_the_trainer = ()
        self._looks += 1
        if self._looks > _MOST_LOOKS:
            raise ReproError(f"{self.target} does not take the argument {mask_text(''.join(self._arguments[:1]))!r}")
        return list(self._arguments)

    def argument(self, position: int, required: bool = False) -> str:
        """`$1` is position 1. An absent one is empty, or with `required` an error, as under `set -u`."""
        if required and position > len(self._arguments):
            raise ReproError(f"{self.target} needs at least {counted(position, 'argument')}")
        return "".join(self.arguments[position - 1 : position])

    def shift(self, count: int = 1, required: bool = False) -> None:
        """With too few arguments it does nothing, or with `required` is an error, as under `set -e`."""
        if 0 <= count <= len(self.arguments):
            del self._arguments[:count]
            self._looks = 0
        elif required:
            raise ReproError(f"{self.target} needs {counted(count - len(self._arguments), 'more argument')}")

    def set_arguments(self, words: Iterable[object]) -> None:
        """`set -- WORDS`."""
        self._arguments = list(map(str, words))

    def getopts(self, letters: str) -> Iterator[tuple[str, str]]:
        """`while getopts LETTERS`: each flag's letter and its value."""
        found, end = getopts(letters, self.arguments)
        for flag, value, position in found:
            self.next_argument = position
            if flag == "?" and not letters.startswith(":"):
                self.warn(f"{self.target} got an unknown flag, or one without its value; its flags are {letters}")
            yield flag, value
        self.next_argument = end

    def pipefail(self, is_on: bool = True, errexit: bool = False) -> None:
        """Turn on `set -o pipefail` for sourced files and their functions, and with `errexit` also `set -e`."""
        self._has_pipefail, self._has_errexit = is_on, is_on and errexit

    def is_set(self, name: str) -> bool:
        return name in self.environ or name in self._sourced

    def env(self, name: str, required: bool = False) -> str:
        """A variable of the caller, of an export or of a sourced file. An absent one is like an absent argument."""
        unset = Unset()
        unset.name = name
        value = self.environ.get(name, self._sourced.get(name, unset))
        return self.defined(value) if required else value

    def defined(self, value: str) -> str:
        """As under `set -u`, for a value that may be `env`'s answer for an absent variable."""
        if isinstance(value, Unset):
            complaint = f"{self.target} needs the variable {value.name}; export it, or pass it with --env"
            self.context.give_up(complaint, 1, "variables")
        return value

    def array(self, name: str) -> list[str]:
        """`"${name[@]}"` of a sourced file."""
        return list(self._arrays.get(name, [self.env(name)] * self.is_set(name)))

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

    def unset(self, *names: str) -> None:
        super().unset(*names)
        for name in names:
            self._sourced.pop(name, None)
            self._arrays.pop(name, None)

    def absolute(self, path: str | Path) -> str:
        return os.path.normpath(os.path.join(self.cwd, path))

    def cd(self, folder: str) -> None:
        self._previous, self.cwd = self.cwd, self.absolute(folder)
        if not (self._will_write or self.cwd in self._folders or self.context.exists(self.cwd)):
            self.block(f"the folder {self.cwd} is missing; make it, or start {self.target} where it expects to")

    def cd_back(self) -> None:
        """`cd -`."""
        self.cd(self._previous)

    def pushd(self, folder: str) -> None:
        self._pushed.append(self.cwd)
        self.cd(folder)

    def popd(self) -> None:
        if self._pushed:
            self.cd(self._pushed.pop())

    @contextmanager
    def subshell(self) -> Iterator[None]:
        """`( ... )`: the exports and the directory inside do not last."""
        lists, tables = (self._changes[:], self._arguments[:], self._pushed[:]), ({**self._sourced}, {**self._arrays})
        folders, options = (self.cwd, self._previous), (self._has_pipefail, self._has_errexit)
        try:
            yield
        finally:
            self.cwd, self._previous = folders
            self._changes, self._arguments, self._pushed = lists
            self._sourced, self._arrays = tables
            self._has_pipefail, self._has_errexit = options

    @contextmanager
    def background(self) -> Iterator[None]:
        """`{ ...; } &`: the steps inside run beside the later ones, up to `wait()`."""
        with self.subshell(), self._as_a_job():
            yield
