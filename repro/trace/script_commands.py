"""The commands that stand in a script's text, whether or not a trace reaches them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import tree_sitter
import tree_sitter_bash

from repro.compat.files import read_shell_file
from repro.errors import ReproError
from repro.launch.command import CommandLine
from repro.launch.launchers import PYTHON, SHELL, Kind
from repro.trace.setup import SIZE_LIMIT_BYTES

# A condition whose answer differs between two machines with the same checkout.
_ASKS_THE_MACHINE = re.compile(rb"(^|[\s!\[])-[defLhrswx]\s|\b(command -v|which|type|hash|ls|find|grep)\s")
_NO_TRAINERS = (
    "pip",
    "venv",
    "virtualenv",
    "ensurepip",
    "json.tool",
    "platform",
    "site",
    "sysconfig",
    "uuid",
    "base64",
)
_PYTHON_VARIABLE = re.compile(r"(?i)\$\{?\w*python\w*(:?-\S*)?\}?")


class ScriptCommand(NamedTuple):
    words: tuple[str, ...]
    lines: range
    # Whether it runs depends on the files or the programs that a machine has.
    is_conditional: bool
    # It stands alone as the last statement.
    ends_the_script: bool


def commands_in(path: str) -> Sequence[ScriptCommand]:
    """Return none for a file that cannot be read."""
    with suppress(ReproError):
        return _parsed(read_shell_file(Path(path), SIZE_LIMIT_BYTES)) if os.path.isfile(path) else ()
    return ()


@lru_cache(maxsize=1024)
def _parsed(content: bytes) -> list[ScriptCommand]:
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    root = parser.parse(content).root_node
    statements = [one for one in root.named_children if one.type != "comment"]
    last = statements[-1] if statements and not root.has_error else None
    last = last.child_by_field_name("body") if last and last.type == "redirected_statement" else last
    commands, pending = [], [(root, False)]
    while pending:
        node, is_conditional = pending.pop()
        if node.type == "command":
            parts = (*node.children_by_field_name("name"), *node.children_by_field_name("argument"))
            words = tuple(os.fsdecode(part.text or b"").strip("\"'") for part in parts)
            lines = range(node.start_point[0] + 1, node.end_point[0] + 2)
            commands.append(ScriptCommand(words, lines, is_conditional, node == last))
        is_conditional = is_conditional or _asks_the_machine(node)
        pending += ((child, is_conditional) for child in reversed(node.named_children))
    return commands


def _asks_the_machine(node: tree_sitter.Node) -> bool:
    if node.type == "for_statement":
        return any(re.search(rb"[*?]|\$\((ls|find) ", one.text or b"") for one in node.children_by_field_name("value"))
    if node.type in ("if_statement", "while_statement"):
        later = (clause.named_children[0] for clause in node.named_children if clause.type == "elif_clause")
        conditions = [*node.children_by_field_name("condition"), *later]
    else:
        conditions = node.named_children[:1] if node.type in ("list", "pipeline") else []
    return any(_is_a_question(one) and _ASKS_THE_MACHINE.search(one.text or b"") for one in conditions)


def _is_a_question(node: tree_sitter.Node) -> bool:
    """`rm -f a && ...` asks nothing, though it has `-f`."""
    return node.type != "command" or bool(re.match(rb"(test|command|which|type|hash|ls|find|grep)\s", node.text or b""))


def launches_in(path: str, launchers: Sequence[str] = ()) -> Iterator[ScriptCommand]:
    return (command for command in commands_in(path) if _is_a_launch(command.words, launchers))


def _is_a_launch(words: Sequence[str], launchers: Sequence[str]) -> bool:
    if not words or words[0] == "command":
        return False
    if os.path.basename(words[0]) in launchers:
        return True
    command = CommandLine(["python" if _PYTHON_VARIABLE.fullmatch(words[0]) else words[0], *words[1:]], {})
    starters = [one.launcher for one in command.starters if one.launcher is not SHELL]
    if command.has_unknown_starter or all(launcher.kind is Kind.WRAPPER for launcher in starters):
        return False
    return starters[-1] is not PYTHON or command.trainer not in (None, "-", *_NO_TRAINERS)
