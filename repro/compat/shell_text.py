"""Splitting shell text into statements and words, with their lines. Nothing is expanded."""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import NamedTuple

_BETWEEN = re.compile(r"(?P<joint>\\\n)|(?P<blank>[ \t]+)|(?P<end>\n)|(?P<comment>#[^\n]*)")
_OPERATOR = re.compile(r"<<<|<<-?|&&|\|\||;;|\|&|[0-9]?>&[0-9-]?|&>>?|[0-9]?>>?(?!\()|<(?!\()|[|&;)]|\((?!\()")
_PLAIN = re.compile(r"[^\s\\'\"`$(){}|&;<>#]+")
_OPENERS = {"$(": ")", "${": "}", "<(": ")", ">(": ")"}
_HERE_END = re.compile(r"<<(?!<)-?[ \t]*\\?(['\"]?)([A-Za-z_][\w.-]*)\1")


class Word(NamedTuple):
    text: str
    line: int
    is_operator: bool = False


class Statement(NamedTuple):
    """All up to a line end that nothing continues."""

    words: list[Word]
    first_line: int
    # Where a backslash leads into a comment or an empty line, that line.
    last_line: int

    def holds(self, line: int | None) -> bool:
        return line is not None and self.first_line <= line <= self.last_line


class ShellText:
    def __init__(self, text: str) -> None:
        self._text = text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        self._starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self.lines = text.split("\n")
        self.statements: list[Statement] = []
        self.comments: dict[int, str] = {}
        # The lines without their comments and here-documents.
        self.code = list(self.lines)
        self._here_ends: list[str] = []
        self._scan()
        self._first_lines = [statement.first_line for statement in self.statements]

    def statement_at(self, line: int | None) -> Statement | None:
        index = bisect_right(self._first_lines, line or 0) - 1
        return self.statements[index] if index >= 0 and self.statements[index].holds(line) else None

    def _line(self, position: int) -> int:
        return bisect_right(self._starts, position)

    def _scan(self) -> None:
        text, position = self._text, 0
        words: list[Word] = []
        while position < len(text):
            if between := _BETWEEN.match(text, position):
                end = between.end()
                if between["comment"]:
                    self._drop_comment(position)
                elif between["end"]:
                    if words and words[-1].text not in ("&&", "||", "|", "|&"):
                        self.statements.append(Statement(words, words[0].line, self._line(position)))
                        words = []
                    end = self._past_here_documents(end)
            else:
                self._note_here_document(position)
                operator = _OPERATOR.match(text, position)
                end = operator.end() if operator else max(self._word_end(position), position + 1)
                words.append(Word(text[position:end], self._line(position), bool(operator)))
            position = end
        if words:
            self.statements.append(Statement(words, words[0].line, len(self.lines)))

    def _drop_comment(self, position: int) -> int:
        number = self._line(position)
        line, column = self.lines[number - 1], position - self._starts[number - 1]
        self.code[number - 1], self.comments[number] = line[:column], line[column:]
        return position + len(line) - column

    def _note_here_document(self, position: int) -> None:
        if self._text[position - 1 : position] != "<" and (here := _HERE_END.match(self._text, position)):
            self._here_ends.append(here[2])

    def _past_here_documents(self, position: int) -> int:
        index = self._line(position) - 1
        if not self._here_ends:
            return position
        while self._here_ends and index < len(self.lines):
            if self.lines[index].strip() == self._here_ends[0]:
                self._here_ends.pop(0)
            self.code[index], index = "", index + 1
        return self._starts[index] if index < len(self._starts) else len(self._text)

    def _word_end(self, start: int) -> int:
        text, position = self._text, start
        closers: list[str] = []
        while position < len(text):
            char, pair, inside = text[position], text[position : position + 2], closers[-1] if closers else ""
            if plain := _PLAIN.match(text, position):
                position = plain.end()
                continue
            if char == "\\":
                position += 1
            elif char == inside:
                closers.pop()
            elif pair in _OPENERS and (char == "$" or inside != '"'):
                closers.append(_OPENERS[pair])
                position += 1
            elif char in '"`':
                closers.append(char)
            elif inside == '"':
                pass
            elif char == "'":
                quoted = re.compile(r"'(\\.|[^'\\])*" if text[position - 1] == "$" else r"'[^']*", re.DOTALL)
                position += len(match[0]) if (match := quoted.match(text, position)) else 0
            elif char == "(" and (inside or position == start or text[position - 1] in "=@!?*+"):
                closers.append(")")
            elif not inside and (char.isspace() or char in "|&;<>()"):
                break
            elif inside == ")" and char == "#" and text[position - 1].isspace():
                position = self._drop_comment(position) - 1
            elif inside == ")" and char == "<":
                self._note_here_document(position)
            elif char == "\n":
                position = self._past_here_documents(position + 1) - 1
            position += 1
        return min(position, len(text))
