"""Finding a target's own call of srun before the queue. The nodes would refuse it only after."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import dropwhile, groupby

from repro import messages
from repro.compat.shell_text import ShellText
from repro.errors import ReproError
from repro.launch.command import ASSIGNMENT, CommandLine
from repro.launch.launchers import SRUN, launcher_named
from repro.targets.target import CommandTarget, ScriptTarget, Target

SRUN_ADVICE = "which every node would then do; leave srun out, or submit it with sbatch"
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{")


def check_for_srun(target: Target) -> None:
    """A script gets only a warning, since its line may never run."""
    setup = target.setup
    if isinstance(target, CommandTarget) and _starts_srun([setup.script, *setup.args]):
        raise ReproError(f"the command calls srun itself, {SRUN_ADVICE}", 2)
    if isinstance(target, ScriptTarget) and (line := next(_srun_lines(setup.content()), None)):
        messages.warn(f"{target.name}:{line} calls srun, {SRUN_ADVICE}. The job fails if it gets to that line")


def _srun_lines(text: str) -> Iterator[int]:
    for statement in ShellText(text).statements:
        is_redirected = False
        for is_operator, group in groupby(statement.words, lambda word: word.is_operator):
            words = list(group)
            if is_operator:
                is_redirected = words[-1].text.endswith(("<", ">"))
            elif not is_redirected and _starts_srun(list(dropwhile(_is_prefix, (word.text for word in words)))):
                yield words[0].line


def _is_prefix(word: str) -> bool:
    return word in _KEYWORDS or bool(ASSIGNMENT.fullmatch(word))


def _starts_srun(words: Sequence[str]) -> bool:
    for starter in CommandLine(words, {}).starters:
        if starter.launcher is SRUN:
            return True
        # An unknown program, such as echo, may not start what follows it. `command -v` does not.
        if not launcher_named(starter.words[0]) or (starter.words[0] == "command" and starter.options):
            return False
    return False
