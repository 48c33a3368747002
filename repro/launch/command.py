"""A command line, parted among the programs that start one another and the trainer at their end."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from repro.launch.argv import Argument, parse_arguments, parse_options
from repro.launch.launchers import PYTHON, SHELL, Kind, Launcher, launcher_named, launcher_of_module

if TYPE_CHECKING:
    from repro.launch.shell_body import Body

_MOST_STARTERS = 32
ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)=(.*)")


class Starter(NamedTuple):
    """One program of the chain."""

    launcher: Launcher
    at: int
    # Its name as typed, with its subcommand and its other words that are not options.
    words: tuple[str, ...]
    options: list[Argument]
    options_at: int

    def option(self, *names: str) -> Argument | None:
        return next((option for option in reversed(self.options) if option.name in names), None)


class CommandLine:
    """In `srun -N2 torchrun --nnodes 2 train.py --lr 1`, srun and torchrun are starters, and train.py the trainer."""

    def __init__(self, argv: Sequence[str], environ: Mapping[str, str]) -> None:
        # They differ from `argv` where the text of `bash -c` stands as its launch's words.
        self.words = list(argv)
        self.body: Body | None = None
        self.starters: list[Starter] = []
        # What the starters put in the trainer's environment.
        self.handed_on: dict[str, str] = {}
        self.trainer: str | None = None
        self.is_module = False
        # Whether a program that we do not know, such as a container's, stands in the chain.
        self.has_unknown_starter = False
        self._environ = environ
        self.arguments_at = self._read_chain()
        # mpirun starts further programs after each `:`.
        has_hosts = any(starter.launcher.finds_hosts for starter in self.starters)
        is_parted = has_hosts and ":" in self.words[self.arguments_at :]
        end = self.words.index(":", self.arguments_at) if is_parted else len(self.words)
        self.arguments = parse_arguments(self.words[:end], self.arguments_at)
        self.other_programs = self.words[end:]

    def _read_chain(self) -> int:
        """Gives the index of the trainer's first argument."""
        index = 0
        while index < len(self.words) and len(self.starters) < _MOST_STARTERS:
            word = self.words[index]
            launcher = launcher_of_module(word) if self.is_module else launcher_named(word)
            if launcher and (end := self._read_starter(launcher, index)) is not None:
                index = end
                if launcher.trains or self.trainer or self._runs_text():
                    break
            elif (inner := self._launch_inside(index)) is not None:
                self.starters.append(
                    Starter(Launcher((word,), Kind.WRAPPER), index, (*self.words[index:inner],), [], 0)
                )
                self.has_unknown_starter, index = True, inner
            else:
                self.trainer = word
                return index + 1
        return index

    def _read_starter(self, launcher: Launcher, at: int) -> int | None:
        """Gives the index of what it starts; None where it launches nothing, as `uv sync`."""
        own, options, index = [self.words[at]], [], at + 1
        for part in () if self.is_module else launcher.subcommand:
            options += self._options(launcher, index)
            index = max(index, options[-1].end) if options else index
            if self.words[index : index + 1] != [part]:
                return None
            own.append(part)
            index += 1
        options_at, later = index, [] if launcher.trains else self._options(launcher, index)
        index = later[-1].end if later else index
        while index < len(self.words) and (self.words[index] == "--" or self._is_assignment(launcher, index)):
            self.handed_on |= dict(ASSIGNMENT.findall(self.words[index]))
            own.append(self.words[index])
            index += 1
        own += self.words[index : index + launcher.operands]
        starter = Starter(launcher, at, tuple(own), [*options, *later], options_at)
        self.starters.append(starter)
        self.handed_on |= dict(_exported(starter))
        self.is_module = any(_names_a_module(launcher, option) for option in later)
        if launcher is PYTHON and later and (attached := re.fullmatch(r"-m(.+)", later[-1].spelling)):
            self.trainer, self.is_module = attached[1], True
        if launcher is SHELL and self._runs_text():
            self._open_body(starter, index)
        return index + launcher.operands

    def _options(self, launcher: Launcher, start: int) -> list[Argument]:
        options = []
        for option in parse_options(self.words, start, launcher.grammar, _starts_program):
            options.append(option)
            # All after Python's module or text is their own.
            if launcher is PYTHON and re.match(r"-[a-zA-VYZ]*?[cm]", option.spelling):
                break
        return options

    def _is_assignment(self, launcher: Launcher, index: int) -> bool:
        return launcher.name == "env" and bool(ASSIGNMENT.fullmatch(self.words[index]))

    def _runs_text(self) -> bool:
        """As `python -c`, and a `bash -c` that is not opened."""
        last = self.starters[-1]
        has_text = any(re.fullmatch(r"-[a-zA-Z]*c", option.name) for option in last.options)
        return has_text and (last.launcher is PYTHON or (last.launcher is SHELL and not self.body))

    def _open_body(self, shell: Starter, index: int) -> None:
        from repro.launch.shell_body import read_body

        # Further words would be the text's own arguments.
        if index == len(self.words) - 1:
            options = " ".join(word for option in shell.options for word in option.words)
            self.body = read_body(self.words[index], {**self._environ, **self.handed_on}, options)
        if self.body:
            self.words[index:] = self.body.words
            self.handed_on |= self.body.variables

    def _launch_inside(self, index: int) -> int | None:
        """As in `singularity exec a.sif python train.py`."""
        if self.is_module or self.words[index].endswith((".py", ".sh")):
            return None
        for inner in range(index + 1, len(self.words) - 1):
            launcher, following = launcher_named(self.words[inner]), self.words[inner + 1 :]
            if launcher and launcher.kind is not Kind.WRAPPER:
                starts_a_trainer = any(word.endswith(".py") or word == "-m" for word in following)
                is_value = self.words[inner - 1].startswith("-") and following[0].startswith("--")
                if (starts_a_trainer or launcher is SHELL) and not is_value:
                    return inner
        return None

    @property
    def name(self) -> str:
        """What people call it: `train.py`, `pkg.fit` or `swift sft`."""
        if self.trainer is not None:
            return self.trainer
        last = self.starters[-1]
        subcommand = self.words[self.arguments_at : self.arguments_at + 1] if last.launcher.trains else []
        return " ".join([os.path.basename(last.words[0]), *subcommand])


def _starts_program(word: str) -> bool:
    return "=" not in word and (word.endswith(".py") or launcher_named(word) is not None)


def _names_a_module(launcher: Launcher, option: Argument) -> bool:
    if launcher is PYTHON:
        return bool(re.fullmatch(r"-[a-zA-Z]*m", option.name))
    return option.name in ("-m", "--module") and option.name in launcher.grammar.switches


def _exported(starter: Starter) -> Iterator[tuple[str, str]]:
    """As by mpirun's `-x A=1` and `-genv A 1`, srun's `--export ALL,A=1`, and Ray's JSON."""
    for option in starter.options:
        text = "=".join(option.values) if option.name in starter.launcher.exports else ""
        yield from re.findall(r"(?s)(?:^|,)([A-Za-z_]\w*)=(.*?)(?=,[A-Z]\w*(?:=|,|$)|$)", text)
        yield from re.findall(r'"([A-Z]\w*)": *"([^"]*)"', text)
