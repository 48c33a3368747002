"""Giving a launch's settings other values, each where it comes from. The user's own files are only read."""

from __future__ import annotations

import os
from collections.abc import Sequence

from repro.errors import ReproError
from repro.launch.argv import Argument, parse_arguments
from repro.launch.job import Job
from repro.launch.overrides import hydra_text, overridden, unquoted, words_in
from repro.launch.settings import Config, Setting


def put_value(words: list[str], argument: Argument, number: int, word: str) -> None:
    """Write the word in place of the argument's value of that number."""
    index = argument.end - len(argument.values) + number
    words[index] = words[index].removesuffix(argument.values[number]) + word


def name_the_copy(words: list[str], config: Config, copy: str, job: Job) -> None:
    argument = config.named_by and config.named_by.argument
    paths = [os.path.normpath(job.resolve(unquoted(value))) for value in argument.values] if argument else []
    if not argument or config.path not in paths:
        raise ReproError(f"cannot name a copy of {config.path} in its place, since no argument names it as a whole", 2)
    put_value(words, argument, paths.index(config.path), hydra_text(copy) if argument.kind == "key" else copy)


def hydra_key(setting: Setting) -> str:
    return setting.name.replace("[", ".").replace("]", "")


def with_arguments(words: Sequence[str], start: int, job: Job, added: Sequence[str]) -> tuple[str, ...]:
    """Return the words with these arguments for the trainer, whose own begin at `start`."""
    end = len(words) - len(job.command.other_programs)
    arguments = overridden(parse_arguments(words[:end], start), parse_arguments(added))
    return (*words[:start], *words_in(arguments), *job.command.other_programs)
