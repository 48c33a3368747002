"""Taking a simple command apart, and a word into its literal and expanded pieces."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple

from repro.compat.shell_text import ShellText, Word
from repro.port.syntax import Uncovered

ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)(\+?)=(.*)")
_LEAD_IN = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "!", "}", "nohup", "time"}


class Piece(NamedTuple):
    # text, parameter (all between the braces), arithmetic or command.
    kind: str
    text: str
    quoted: bool


class SimpleCommand(NamedTuple):
    assignments: list[str]
    words: list[str]
    # Each operator with its target.
    redirections: list[tuple[str, str]]


def tokens(text: str) -> list[Word]:
    return [word for statement in ShellText(text).statements for word in statement.words]


def pipeline(text: str) -> list[SimpleCommand]:
    commands, rest = [SimpleCommand([], [], [])], tokens(text)
    while rest:
        word, command = rest.pop(0), commands[-1]
        if not word.is_operator:
            (command.assignments if not command.words and ASSIGNMENT.fullmatch(word.text) else command.words).append(
                word.text
            )
        elif word.text in ("|", "|&"):
            command.redirections.extend([("2>&1", "")] * (word.text == "|&"))
            commands.append(SimpleCommand([], [], []))
        elif re.fullmatch(r"[0-9]?>&[0-9-]", word.text):
            command.redirections.append((word.text, ""))
        elif re.search("[<>]", word.text) and rest and not rest[0].is_operator:
            command.redirections.append((word.text, rest.pop(0).text))
        else:
            raise Uncovered(f"`{word.text}` in this place")
    return commands


def commands_in(text: str) -> list[SimpleCommand]:
    """Those inside blocks too, without their redirections. A substitution stays one word."""
    found = []
    for statement in ShellText(text).statements:
        found.append(SimpleCommand([], [], []))
        is_target = False
        for word in statement.words:
            command = found[-1]
            if (word.is_operator and not re.search("[<>]", word.text)) or word.text == "{":
                found.append(SimpleCommand([], [], []))
            elif not (word.is_operator or is_target or (not command.words and word.text in _LEAD_IN)):
                is_assignment = not command.words and re.match(r"\w+(\[.*\])?\+?=", word.text)
                (command.assignments if is_assignment else command.words).append(word.text)
            is_target = word.is_operator and bool(re.search(r"[<>]$|<<-", word.text))
    return found


def programs_in(text: str) -> list[str]:
    return [command.words[0] for command in commands_in(text) if command.words]


def every_program_in(text: str) -> set[str]:
    """Also inside substitutions."""
    inner = (word.text for word in tokens(text) if not word.is_operator and re.search(r"\$\(|`", word.text))
    found = set(programs_in(text))
    with suppress(Uncovered):
        found.update(*(every_program_in(one.text) for word in inner for one in pieces(word) if one.kind == "command"))
    return found


def here_document(text: str, trimmed: str) -> str | None:
    """As a word in double quotes. It loses `trimmed` at its end, and at its start too if that has a space."""
    if not (match := re.fullmatch(r"(?s)[^\n]*<<(-?) *(\\?['\"]?)(\w+)['\"]? *\n(.*)\n\t*\3\s*", text)):
        return None
    body = re.sub(r"(?m)^\t+", "", match[4]) if match[1] else match[4]
    found = [Piece("text", body, True)] if match[2] else pieces(body, True, escaped="$`\\")
    forms = {"parameter": "${{{}}}", "command": "$( {} )", "arithmetic": "$(({}))"}
    word = "".join(
        re.sub(r'([\\"$`])', r"\\\1", one.text) if one.kind == "text" else forms[one.kind].format(one.text)
        for one in found
    )
    return '"' + (word.strip(trimmed) if " " in trimmed else word.rstrip(trimmed)) + '"'


def pieces(word: str, quoted: bool = False, escaped: str = '$`"\\') -> list[Piece]:
    """With `quoted`, the text stands inside double quotes already, where a backslash guards only the `escaped`."""
    found: list[Piece] = []
    position = 0
    while position < len(word):
        char, rest = word[position], word[position:]
        if rest.startswith("\\\n"):
            size, piece = 2, None
        elif char == "\\" and len(rest) > 1 and (not quoted or rest[1] in escaped):
            size, piece = 2, Piece("text", rest[1], True)
        elif char == "'" and not quoted:
            size = _closing(rest, "'")
            piece = Piece("text", rest[1 : size - 1], True)
        elif char == '"' and char in escaped:
            size = _closing(rest, '"')
            found += pieces(rest[1 : size - 1], True) or [Piece("text", "", True)]
            piece = None
        elif char in "$`" and (expansion := _expansion(rest, quoted)):
            size, piece = expansion
        else:
            size = len(run[0]) if (run := re.match(r"[^\\'\"$`]+", rest)) else 1
            piece = Piece("text", rest[:size], quoted)
        if piece and found and piece.kind == found[-1].kind == "text" and piece.quoted == found[-1].quoted:
            found[-1] = piece._replace(text=found[-1].text + piece.text)
        elif piece:
            found.append(piece)
        position += size
    return found


def _expansion(rest: str, quoted: bool) -> tuple[int, Piece] | None:
    if name := re.match(r"\$([A-Za-z_]\w*|[0-9@*#?$!-])", rest):
        return name.end(), Piece("parameter", name[1], quoted)
    if rest.startswith("`"):
        size = _closing(rest, "`")
        return size, Piece("command", re.sub(r"\\([$`\\])", r"\1", rest[1 : size - 1]), quoted)
    if rest[:2] in ("${", "$(", "$["):
        size = 1 + _closing(rest[1:], {"{": "}", "(": ")", "[": "]"}[rest[1]])
        if rest.startswith("$((") and rest[:size].endswith("))"):
            return size, Piece("arithmetic", rest[3 : size - 2], quoted)
        return size, Piece({"{": "parameter", "(": "command", "[": "arithmetic"}[rest[1]], rest[2 : size - 1], quoted)
    if rest[:2] in ("$'", '$"') and not quoted:
        raise Uncovered("$'...' quoting")
    return None


def _closing(text: str, closer: str) -> int:
    """The length of what the first character opens."""
    position = 1
    while position < len(text):
        char, rest = text[position], text[position:]
        if char == closer:
            return position + 1
        if closer == "'":
            position += 1
        elif char == "\\":
            position += 2
        elif closer != "`" and rest[:2] in ("${", "$("):
            position += 1 + _closing(rest[1:], "}" if rest[1] == "{" else ")")
        elif (closer != "`" and char == "`") or (closer in ")}" and char in "'\""):
            position += _closing(rest, char)
        else:
            position += _closing(rest, ")") if closer == ")" and char == "(" else 1
    raise Uncovered(f"a {closer} that is never closed")


def literal(word: str) -> str | None:
    """The word's text, where nothing in it expands."""
    found = pieces(word)
    has_tilde = any(not piece.quoted and re.search(r"(^|:)~", piece.text) for piece in found)
    return (
        "".join(piece.text for piece in found)
        if all(piece.kind == "text" for piece in found) and not has_tilde
        else None
    )
