"""A launch's words, parted among its carrier, its launcher and its trainer."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from repro.plan.arguments import Arguments, is_flag, plain_name
from repro.plan.launchers import CARRIERS, LAUNCHERS, MODULES, MPI


class Invocation:
    """In `srun -N2 torchrun --nnodes 2 train.py --lr 1`, srun is the carrier, and torchrun's flags are `options`."""

    def __init__(self, argv: Sequence[str], environ: Mapping[str, str]) -> None:
        name = os.path.basename(argv[0])
        carries = name in CARRIERS or (
            name in MPI and _launcher(argv, _next_program(argv, 1))[0] not in ("python", *MPI)
        )
        self.carrier = name if carries else None
        # They differ from `argv` only where a carrier is given its command as one word.
        self.words = (
            _opened(argv) if carries else list(argv[: argv.index(":")] if name in MPI and ":" in argv else argv)
        )
        self.program_at = _next_program(self.words, 1) if carries else 0
        self.launcher, self.options_at = _launcher(self.words, self.program_at)
        self.facts = LAUNCHERS[self.launcher]
        self.trainer, self.is_module, options_end, self.arguments_at = self._split()
        self.options = Arguments(self.words[:options_end], self.options_at)
        self.arguments = Arguments(self.words, self.arguments_at)
        self.carrier_options = Arguments([*_parted(self.words[: self.program_at])], 1)
        # What a launcher is told to put in the trainer's environment.
        self.handed_on = _variables(self.words[: options_end if name in MPI and not carries else self.program_at])
        self.environ = {**environ, **self.handed_on}
        self._has_more_programs = name in MPI and ":" in argv

    def _split(self) -> tuple[str | None, bool, int, int]:
        words, index, is_module = self.words, self.options_at, False
        if self.facts.trains or (self.launcher == "python" and not _program_name(words[self.program_at])):
            return None, False, index, index
        while index < len(words) and (is_flag(words[index]) or words[index] == "--"):
            word, following = plain_name(words[index]), words[index + 1 : index + 2]
            is_module |= word in ("-m", "--module")
            is_switch = word in (*self.facts.switches, "-m", "--module", "--") or "=" in word
            if self.launcher == "python":
                is_switch = word not in ("-W", "-X")
            ends = not following or is_flag(following[0]) or following[0].endswith(".py") or _program_name(following[0])
            index += 1 if is_switch or ends else 3 if word in ("-mca", "--mca") else 2
        options_end = index
        # As in `mpirun -np 4 python -u train.py`.
        if index < len(words) and _program_name(words[index]) == "python":
            index += 1
            while index < len(words) and words[index].startswith("-"):
                is_module, index = is_module or words[index] == "-m", index + 1
        return (words[index] if index < len(words) else None), is_module, options_end, index + 1


def _program_name(word: str) -> str | None:
    name = os.path.basename(word)
    return "python" if re.fullmatch(r"python[0-9.]*", name) else name if name in LAUNCHERS else None


def _opened(argv: Sequence[str]) -> list[str]:
    """As in `srun bash -c "torchrun ..."`. Only the first command of such a word counts."""
    if len(argv) > 2 and re.fullmatch(r"-l?c", argv[-2]):
        with suppress(ValueError):
            lexer = shlex.shlex(argv[-1].replace("\\\n", ""), posix=True, punctuation_chars=";&|>")
            lexer.whitespace_split = True
            inner = list(lexer)
            start = _next_program(inner, 0) if inner else 0
            end = next((n for n in range(start, len(inner)) if re.fullmatch(r"[;&|>]+", inner[n])), len(inner))
            return [*argv[:-1], *inner[start : end - (inner[end - 1 : end + 1] in (["2", ">&"], ["2", ">"]))]]
    return list(argv)


def _parted(words: Sequence[str]) -> Iterator[str]:
    """`-N2` is `-N 2`."""
    for word in words:
        yield from (word[:2], word[2:]) if re.fullmatch(r"-[A-Za-z][0-9]+", word) else (word,)


def _variables(words: Sequence[str]) -> dict[str, str]:
    """As after `env` and mpirun's `-x`, in srun's `--export`, and in Ray's JSON."""
    found: dict[str, str] = {}
    for word in words:
        found |= dict(re.findall(r"(?s)(?:^|[,=])([A-Z]\w*)=(.*?)(?=,[A-Z]\w*(?:=|,|$)|$)", word))
        found |= dict(re.findall(r'"([A-Z]\w*)": *"([^"]*)"', word))
    return found


def _next_program(words: Sequence[str], start: int) -> int:
    for index in range(start, len(words)):
        is_value = index and words[index - 1] in ("-n", "-p", "-J", "--name", "--python", "--with", "--extra")
        if _program_name(words[index]) and not is_value:
            return index
    return 0


def _launcher(words: Sequence[str], at: int) -> tuple[str, int]:
    """Its name, and where its own options start."""
    name = _program_name(words[at]) or "python"
    if name == "accelerate":
        return name, at + 2
    # uv takes Python's `-m` itself.
    index = at + 1 + (name == "python" and list(words[at + 1 : at + 2]) == ["run"])
    while name == "python" and index + 1 < len(words) and words[index].startswith("-"):
        if words[index].endswith(("m", "--module")) and words[index + 1] in MODULES:
            return MODULES[words[index + 1]], index + 2
        index += 1
    return name, at + 1
