"""lost-arguments: a command that ends before its last line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from repro.check.findings import Finding, found
from repro.check.scripts import Script
from repro.compat.shell_text import Statement

_ONLY_AN_ARGUMENT = r"""["']?(--?[A-Za-z][\w.-]*($|[=\\"'])|[+~]{1,2}\w[\w.@/-]*=|\w[\w-]*([.@/][\w-]+)+=)"""
_MAYBE_AN_ARGUMENT = r"""["']?\$|\w+=|[0-9&]?>|\||[\w./-]+\.(py|ya?ml|json)$"""
_OPENS_BLOCK = {
    "if",
    "then",
    "else",
    "elif",
    "for",
    "while",
    "until",
    "do",
    "case",
    "{",
    "(",
    ")",
    "function",
    "select",
}


def lost_arguments(script: Script, only_line: int | None = None) -> Iterator[Finding]:
    """`only_line` picks one command."""
    was_lost = False
    for before, after in pairwise(script.statements):
        cause = _cause(script, before)
        is_lost = _belongs_to(script, before, after, cause)
        if is_lost and not was_lost and (only_line is None or before.holds(only_line)):
            yield _report(script, before, after, cause)
        was_lost = is_lost
    for statement in script.statements:
        for word in statement.words if only_line is None or statement.holds(only_line) else ():
            if glued := re.search(r"^[^'\"(`]*\S\\\n(--[A-Za-z][\w-]*)", word.text):
                yield found(
                    "lost-arguments",
                    f"{glued[1]} is joined to the word before it, since no space separates them",
                    fix="put a space before the backslash",
                    at=(script.path, word.line + glued[0].count("\n") - 1),
                )


def _cause(script: Script, statement: Statement) -> tuple[str, str] | None:
    """How a backslash failed to continue the statement, and the fix."""
    line = statement.last_line
    if re.search(r"(?<!\\)\\[ \t]+$|\s\\#", script.code[line - 1]):
        return "text or a space follows the backslash", "delete all that follows the backslash"
    if script.code[line - 1].endswith("\\\\"):
        return "the backslash is doubled", "delete one of the two"
    if line in script.comments and line > 1:
        if not script.code[line - 1].strip():
            return "a comment ends the command", "move the comment out of the command"
        if script.comments[line].rstrip().endswith("\\"):
            return "the backslash is part of a comment", "move the comment out of the command"
    if not script.lines[line - 1].strip():
        return "an empty line ends the command", "delete the empty line"
    return None


def _belongs_to(script: Script, before: Statement, after: Statement, cause: tuple[str, str] | None) -> bool:
    texts = [word.text for word in after.words]
    # A pattern of `case`, such as `-h | --help)`.
    if ")" in texts and set(texts[1 : texts.index(")") : 2]) <= {"|"} and texts.index(")") % 2:
        return False
    if re.match(_ONLY_AN_ARGUMENT, texts[0]):
        return True
    earlier = [word.text for word in before.words]
    # A last argument is often left with its backslash, before an empty line.
    is_cut = bool(cause and script.lines[before.last_line - 1].strip())
    if _only_assigns(before):
        # They were meant for a command only if one of their lines has a backslash outside a comment.
        code = script.code[before.first_line - 1 : before.last_line]
        return is_cut and texts[0] != "(" and any(line.rstrip().endswith("\\") for line in code[-2:])
    if _OPENS_BLOCK.intersection([*earlier, texts[0]]) or earlier[-1] in (";", "&", ";;"):
        return False
    indent = _indent(script, after.first_line)
    if indent <= _indent(script, before.first_line):
        return False
    if is_cut:
        return True
    is_next = after.first_line == before.last_line + 1
    if is_next and re.fullmatch(r"[\w./-]+\.py", texts[0]) and earlier[-1] != texts[0] and len(earlier) > 1:
        return True
    follows = is_next and before.words[-1].line > before.first_line
    return follows and indent == _indent(script, before.words[-1].line) and bool(re.match(_MAYBE_AN_ARGUMENT, texts[0]))


def _only_assigns(statement: Statement) -> bool:
    return all(re.match(r"\w+=|\\\s", word.text) for word in statement.words)


def _indent(script: Script, line: int) -> int:
    text = script.lines[line - 1].expandtabs()
    return len(text) - len(text.lstrip())


def _report(script: Script, before: Statement, after: Statement, cause: tuple[str, str] | None) -> Finding:
    reason, fix = cause or ("the line before it has no backslash", "end that line with a backslash")
    if _only_assigns(before) and cause:
        lost = f"{before.words[0].text.partition('=')[0]} never reaches the command on line {after.first_line}"
    else:
        lost = f"{after.words[0].text.partition('=')[0][:60]} on line {after.first_line} and all after it are lost"
    line = before.last_line if cause or after.first_line == before.last_line + 1 else after.first_line
    return found("lost-arguments", f"{lost}: {reason}", fix=fix, at=(script.path, line))
