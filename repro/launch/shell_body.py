"""The launch inside the text of `bash -c`. Nothing is run, and what only a run could tell stays as it is written."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from repro.compat.shell_text import ShellText, Word
from repro.launch.argv import is_flag
from repro.launch.launchers import Kind, launcher_named

_PIECE = re.compile(r"""(?s)'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|\\(?P<escaped>.)|(?P<bare>[^'"\\]+)""")
_VARIABLE = re.compile(r"(?s)\\([\\\"$`\n])|\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")
# Each task has its own.
_OF_A_TASK = re.compile(r"SLURM_(NODEID|PROCID|LOCALID)|SLURMD_.*|OMPI_.*|PMIX?_.*|HOSTNAME|RANDOM")
_ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)=(.*)")
_SEPARATORS = (";", "&&", "||", "|", "|&", "&", "(", ")", ";;")
_KEYWORDS = ("then", "do", "else", "{")


class Body(NamedTuple):
    # The launch, with the variables that the text gives it, and the folder that the text changes to.
    words: list[str]
    variables: dict[str, str]
    folder: str
    # The variables that the launch reads, and that neither the text nor the environment sets.
    unset: list[str]
    # All the text's other words.
    rest: list[str]
    hides_status: bool
    # A flag that stands where the next command should.
    lost_flag: str | None


class _Command(NamedTuple):
    words: list[Word]
    separator: str


def read_body(text: str, environ: Mapping[str, str], options: str) -> Body | None:
    """`options` are the shell's own, such as `-euo pipefail -c`."""
    commands = list(_commands(ShellText(text)))
    kinds = [_kinds_in(command) for command in commands]
    with_ranks = [index for index, found in enumerate(kinds) if Kind.RANKS in found]
    others = [index for index, found in enumerate(kinds) if found - {Kind.WRAPPER, Kind.SHELL}]
    if not with_ranks and not others:
        return None
    place = with_ranks[0] if with_ranks else others[-1]
    shell = _Shell(environ, options)
    for command in commands[:place]:
        shell.follow(command)
    shell.unset.clear()
    launch, later = commands[place], commands[place + 1 :]
    own, redirections = _without_redirections(launch.words)
    words = shell.assign([part for word in own for part in shell.expand(word.text)], is_exported=True)
    rest = [word.text for command in (*commands[:place], _Command(redirections, ""), *later) for word in command.words]
    lost_flag = later[0].words[0].text if later and is_flag(later[0].words[0].text) else None
    hides_status = not lost_flag and shell.hides_status(launch, later)
    rest += [command.separator for command in commands if command.separator != ";"]
    return Body(words, shell.exported, shell.folder, shell.unset, rest, hides_status, lost_flag)


def _commands(text: ShellText) -> Iterator[_Command]:
    for statement in text.statements:
        words: list[Word] = []
        for word in (*statement.words, Word(";", 0, is_operator=True)):
            if not (word.is_operator and word.text in _SEPARATORS):
                words += [word] if words or word.text not in _KEYWORDS else []
            elif words:
                yield _Command(words, word.text)
                words = []


def _kinds_in(command: _Command) -> set[Kind]:
    """Of the programs that the command starts with."""
    texts = [word.text.strip("'\"") for word in command.words if not _ASSIGNMENT.fullmatch(word.text)]
    if not texts or not (first := launcher_named(texts[0])) or not set(first.subcommand) <= set(texts):
        return set()
    return {launcher.kind for text in texts if (launcher := launcher_named(text))}


def _without_redirections(words: list[Word]) -> tuple[list[Word], list[Word]]:
    end = next((index for index, word in enumerate(words) if word.is_operator), len(words))
    return words[:end], words[end:]


class _Shell:
    def __init__(self, environ: Mapping[str, str], options: str) -> None:
        self._known = {name: value for name, value in environ.items() if not _OF_A_TASK.fullmatch(name)}
        self._options = options
        self._has_sourced = False
        self.exported: dict[str, str] = {}
        self.folder = ""
        self.unset: list[str] = []

    def follow(self, command: _Command) -> None:
        words = [part for word in _without_redirections(command.words)[0] for part in self.expand(word.text)]
        name, *arguments = words or [""]
        if name == "cd" and arguments:
            self.folder = os.path.join(self.folder, arguments[-1])
        elif name == "export":
            self.assign([word for word in arguments if _ASSIGNMENT.fullmatch(word)], is_exported=True)
        elif name == "set":
            self._options += " " + " ".join(arguments)
        elif all(map(_ASSIGNMENT.fullmatch, words)):
            self.assign(words, is_exported=False)
        self._has_sourced |= name in ("source", ".", "eval", "for", "read")

    def assign(self, words: list[str], is_exported: bool) -> list[str]:
        """Gives the words after the assignments."""
        for index, word in enumerate(words):
            if not (assignment := _ASSIGNMENT.fullmatch(word)):
                return words[index:]
            self._known[assignment[1]] = assignment[2]
            if is_exported:
                self.exported[assignment[1]] = assignment[2]
        return []

    def expand(self, word: str) -> list[str]:
        pieces = []
        for piece in _PIECE.finditer(word):
            if piece["bare"] is not None:
                pieces.append(self._filled(piece["bare"], splits=not _ASSIGNMENT.fullmatch(word)))
            elif piece["double"] is not None:
                pieces.append(self._filled(piece["double"], splits=False))
            else:
                pieces.append(piece["single"] or (piece["escaped"] or "").strip("\n"))
        is_quoted = "'" in word or '"' in word
        return [part for part in "".join(pieces).split("\0") if part or is_quoted]

    def _filled(self, text: str, splits: bool) -> str:
        def value(match: re.Match[str]) -> str:
            if not (name := match[2] or match[3]):
                return match[1].strip("\n")
            if name in self._known:
                return re.sub(r"\s+", "\0", self._known[name]) if splits else self._known[name]
            if not (self._has_sourced or name.startswith("SLURM") or _OF_A_TASK.fullmatch(name)):
                self.unset.append(name)
            return match[0]

        return _VARIABLE.sub(value, text)

    def hides_status(self, launch: _Command, later: list[_Command]) -> bool:
        if any(re.search(r"\$\{?(\?|PIPESTATUS)|^(exit|wait)$", word.text) for one in later for word in one.words):
            return False
        if launch.separator.startswith("|") and (launch.separator == "||" or "pipefail" not in self._options):
            return True
        stops_at_failure = re.search(r"(^| )-[a-z]*e|errexit", self._options)
        is_followed = any(command.separator == ";" for command in (launch, *later)[:-1])
        return is_followed and not stops_at_failure and not any(one.words[0].text in ("fi", "}") for one in later)
