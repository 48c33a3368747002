"""Which commands are launches, and the call that starts one."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from itertools import dropwhile

from repro.compat.command_text import LOOKS_LIKE_A_LOG
from repro.port.arguments import argv_of
from repro.port.assignments import Assigner, Lines
from repro.port.expansions import Expander
from repro.port.python_text import Group, as_text
from repro.port.syntax import Node, Uncovered
from repro.port.words import ASSIGNMENT, SimpleCommand, pipeline
from repro.trace.programs import WRAPPERS

_TRANSPARENT = ("nohup", "exec", "time", "env")
# Only some of their subcommands launch.
_MANAGERS = ("ray", "accelerate", "uv", "conda", "poetry", "pixi", "mamba", "micromamba")


class Plumbing(Uncovered):
    """A launch's input or output has no form in a plan."""


class Launches:
    def __init__(self, expander: Expander, launchers: Container[str], launch_lines: Container[int]) -> None:
        """`launch_lines` are those where the trace saw a launch, whatever the program's name."""
        self._expander, self._scope, self._assigner = expander, expander.scope, Assigner(expander)
        self._launchers, self._launch_lines = launchers, launch_lines

    def is_launcher(self, word: str) -> bool:
        """Also a variable whose text begins with one."""
        if variable := re.fullmatch(r"\"?\$\{?(\w+)\}?\"?", word):
            starts = re.findall(rf"\b{variable[1]}=[\"'(\s\\]*(?:\w+=\S*[\s\\]+)*([^\s\"']+)", self._scope.source)
            return any(os.path.basename(start) in self._launchers for start in starts)
        return os.path.basename(word.strip("\"'")) in self._launchers

    def is_launch(self, node: Node) -> bool:
        if node.kind != "simple" or node.text.startswith(("[", "((")):
            return False
        try:
            words = _unwrapped(pipeline(node.text)[0]).words
        except Uncovered:
            words = node.text.split()
        if not words or words[0] in ("echo", "export") or words[0] in self._scope.functions:
            return False
        was_seen = any(line in self._launch_lines for line in range(node.line, node.last_line + 1))
        if words[0] == "eval":
            return was_seen or any(self.is_launcher(word.strip('"').partition(" ")[0]) for word in words[1:2])
        if words[0] in WRAPPERS and words[0] != "command":
            words = list(dropwhile(lambda word: not self.is_launcher(word), words)) or words
        program = os.path.basename(words[0].strip("\"'"))
        if program in _MANAGERS:
            return bool({"submit", "launch", "run"} & set(words[1:3]))
        is_helper = (program.startswith("python") and not words[1:]) or (
            "python" in program.lower()
            and (words[1:2] in (["-c"], ["-"], ["--version"]) or words[1:3] == ["-m", "pip"])
        )
        return (self.is_launcher(words[0]) or (was_seen and "$" in program)) and not is_helper

    def translate(self, commands: list[SimpleCommand]) -> Lines:
        command = _unwrapped(commands[0])
        if command.words[0] == "eval":
            if command.assignments:
                raise Uncovered("`eval` with variables of its own")
            for name in sorted(set(re.findall(r"\$\{?(\w+)", " ".join(command.words))) & self._scope.facts.hold_code):
                raise Uncovered(f"`eval` of {name}, which may hold more than one command, or a variable to expand")
            line = as_text(self._expander.sentence(command.words[1:], exactly=True)).code
            return [Group("script.launch_line(", [line, *self._log(commands)], ")")]
        parts: Lines = [argv_of(command.words, self._expander), *self._log(commands), *self._assigner.env_of(command)]
        is_last = commands[0].words[0] == "exec" and len(commands) == 1 and not self._scope.subshell
        if is_last and self._scope.function:
            raise Uncovered("`exec` in a function")
        return [Group("script.launch(", parts, ")"), *["return script.build()"] * is_last]

    def _log(self, commands: list[SimpleCommand]) -> list[str]:
        first, *later = commands
        joins = ("2>&1", "") in first.redirections or any(sign.startswith("&>") for sign, _ in first.redirections)
        files = [_through_tee(sign.removeprefix("1"), word) for sign, word in first.redirections if sign != "2>&1"]
        errors = [(sign, word) for sign, word in files if sign.startswith("2>")]
        files = [one for one in files if one not in errors]
        for tee in later:
            # Its own errors are of no interest.
            if tee.words[:1] != ["tee"] or any(not sign.startswith("2>") for sign, _ in tee.redirections):
                raise Plumbing("a launch that is piped into anything but tee")
            files += [
                (">>" if "-a" in tee.words else "tee", word) for word in tee.words[1:] if word not in ("-a", "-i")
            ]
        adds = {">>" in sign for sign, _ in (*files, *errors)}
        is_odd = any(
            sign.lstrip("2&") not in ("tee", ">", ">>", ">tee") or re.search(r"/dev/|^>\(", word)
            for sign, word in (*files, *errors)
        )
        if is_odd or len(files) > 1 or len(errors) > 1 or len(adds) > 1 or (errors and joins):
            raise Plumbing("a launch with its input or output in other than a log")
        parts = [f"error_log={as_text(self._expander.value(word)).code}" for _, word in errors]
        for sign, word in files:
            is_log = "tee" in sign or later or joins or re.search(LOOKS_LIKE_A_LOG, word)
            if not is_log and sign != ">":
                raise Plumbing("a launch that adds to a file of data")
            parts.insert(0, f"{'log' if is_log else 'output'}={as_text(self._expander.value(word)).code}")
        return [*parts, *["appends=True"] * (True in adds)]


def _through_tee(sign: str, word: str) -> tuple[str, str]:
    """As in `2> >(tee FILE >&2)`."""
    tee = re.fullmatch(r">\( *tee +(-a +)?([^\s()]+)( +>&2)? *\)", word)
    return (sign + (">" if tee[1] else "tee"), tee[2]) if tee and sign in (">", "2>") else (sign, word)


def _unwrapped(command: SimpleCommand) -> SimpleCommand:
    assignments, words = list(command.assignments), list(command.words)
    # The recipe shows the output as it comes.
    if words[:1] == ["stdbuf"]:
        words = list(dropwhile(lambda word: re.fullmatch(r"-[oe][L0]", word), words[1:]))
    while words and words[0] in _TRANSPARENT and words[1:] and not words[1].startswith("-"):
        words.pop(0)
        while words and ASSIGNMENT.fullmatch(words[0]):
            assignments.append(words.pop(0))
    return command._replace(assignments=assignments, words=words)
