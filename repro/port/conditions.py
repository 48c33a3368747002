"""A condition as a Python expression."""

from __future__ import annotations

import re

from repro.compat.shell_values import COMPARISONS
from repro.port.arithmetic import as_number
from repro.port.expansions import Expander
from repro.port.python_text import Value, as_text, as_word, operand, string
from repro.port.shell_query import shell_query
from repro.port.syntax import Node, Uncovered
from repro.port.words import literal, pieces, tokens

_FILE_TESTS = {"-e": "", "-f": ', "file"', "-d": ', "folder"'}


def condition(node: Node, expander: Expander) -> str:
    parts = [part for part in node.parts if part.kind != "comment"]
    if node.kind == "group" and len(parts) == 1:
        return condition(parts[0], expander)
    if node.kind in ("&&", "||"):
        return _both(node.kind == "&&", *(condition(part, expander) for part in parts))
    if node.kind != "simple":
        raise Uncovered("a condition of several commands")
    text = node.text.strip()
    if text.startswith("! "):
        return negated(condition(Node("simple", text[2:], node.line, node.line, 0), expander))
    if text.startswith("((") and text.endswith("))"):
        value = expander.arithmetic(text[2:-2], is_condition=True)
        return value.code if value.type == "bool" else f"{value.code} != 0"
    words = [word.text for word in tokens(text.replace("\\\n", " ") if text.startswith("[") else text)]
    if words[0] in ("[", "[[", "test"):
        try:
            return _Test(words[1:] if words[0] == "test" else words[1:-1], words[0] == "[[", expander).whole()
        except _NoPythonForm:
            return shell_query(text, expander.scope, is_test=True)
    if len(words) == 1 and (value := expander.value(words[0])).type == "switch":
        return value.code
    if words in (["true"], ["false"]):
        return words[0].title()
    return shell_query(text, expander.scope, is_test=True)


def is_condition(node: Node) -> bool:
    """Whether a command before && or || only asks."""
    if node.kind in ("&&", "||"):
        return all(map(is_condition, node.parts))
    return node.kind == "simple" and bool(
        re.match(r"(! +)?(\[\[? |test |\(\(|command -v |which |\$\{?\w+\}?$)", node.text)
    )


def negated(code: str) -> str:
    return code[4:] if code.startswith("not ") and operand(code[4:]) == code[4:] else f"not {operand(code)}"


def _both(is_and: bool, a: str, b: str) -> str:
    return " and ".join(f"({side})" if " or " in side else side for side in (a, b)) if is_and else f"{a} or {b}"


def matching(subject: Value, patterns: list[str], expander: Expander) -> str:
    found = [piece for pattern in patterns for piece in pieces(pattern)]
    if any(not piece.quoted and (piece.kind != "text" or re.search(r"[*?\[(]", piece.text)) for piece in found):
        return f"matches({', '.join([as_text(subject).code, *(expander.pattern(one).code for one in patterns)])})"
    if len(patterns) == 1:
        return _equal(subject, expander.value(patterns[0]))
    return f"{operand(as_text(subject).code)} in ({', '.join(as_text(expander.value(one)).code for one in patterns)})"


def _equal(a: Value, b: Value) -> str:
    answers = {"switch": ["true", "false"], "bool": ["True", "False"]}.get(a.type, [])
    if b.text in answers:
        return a.code if b.text == answers[0] else negated(a.code)
    if a.type == "int" and (b.type == "int" or as_number(b).text):
        return f"{a.code} == {as_number(b).code}"
    return f"{operand(as_text(a).code)} == {operand(as_text(b).code)}"


def _unequal(code: str) -> str:
    return code.replace(" == ", " != ") if code.count(" == ") == 1 and operand(code) != code else negated(code)


class _NoPythonForm(Exception):
    """Bash is asked instead."""


class _Test:
    def __init__(self, words: list[str], is_double: bool, expander: Expander) -> None:
        self._words, self._is_double, self._expander = words, is_double, expander
        self._may_vanish: list[str] = []
        self._is_single = len(words) == 3

    def whole(self) -> str:
        code = self._either()
        if self._words:
            raise _NoPythonForm
        # An unquoted operand that is empty is a syntax error to `[`, which counts as false.
        for guard in dict.fromkeys(self._may_vanish):
            code = _both(True, guard, code)
        return code

    def _takes(self, *words: str) -> bool:
        return bool(self._words and self._words[0] in words and self._words.pop(0))

    def _either(self) -> str:
        code = self._all()
        while self._takes("||", "-o"):
            code = _both(False, code, self._all())
        return code

    def _all(self) -> str:
        code = self._one()
        while self._takes("&&", "-a"):
            code = _both(True, code, self._one())
        return code

    def _one(self) -> str:
        words = self._words
        if not words:
            raise Uncovered("an empty test")
        if self._takes("!"):
            return negated(self._one())
        if self._takes("(", "\\("):
            code = self._either()
            self._takes(")", "\\)")
            return code
        if len(words) > 2 and words[1] in ("=", "==", "!=", "=~", *COMPARISONS):
            a, operator, b = (words.pop(0) for _ in range(3))
            return self._binary(a, operator, b)
        operator = (
            words.pop(0) if len(words) > 1 and re.fullmatch("-[a-z]", words[0]) and words[1] not in ("&&", "||") else ""
        )
        word = words.pop(0)
        value = as_text(self._expander.value(word))
        if operator in ("", "-z"):
            return f'{operand(value.code)} {"==" if operator else "!="} ""'
        if self._is_loose(word, value) or operator not in ("-n", *_FILE_TESTS):
            raise _NoPythonForm
        if operator == "-n":
            return f'{operand(value.code)} != ""'
        self._expander.scope.look_at_results()
        return f"script.exists({value.code}{_FILE_TESTS[operator]})"

    def _is_loose(self, word: str, value: Value) -> bool:
        is_bare = all(piece.kind != "text" and not piece.quoted for piece in pieces(word))
        return not self._is_double and is_bare and value.type == "str" and not value.is_plain

    def _binary(self, first: str, operator: str, second: str) -> str:
        a = self._expander.value(first)
        if operator == "=~":
            if not re.fullmatch(r"\"[^\"$]*\"|'[^']*'|[\w-]+", second):
                raise _NoPythonForm
            return f"{string(literal(second) or '')} in {operand(as_text(a).code)}"
        if self._is_double and operator not in COMPARISONS:
            code = matching(a, [second], self._expander)
            return _unequal(code) if operator == "!=" else code
        b = self._expander.value(second)
        # Where a side is empty, these are false by themselves.
        is_safe = operator in COMPARISONS or (operator != "!=" and (a.text or b.text))
        self._may_vanish += (
            []
            if is_safe and self._is_single
            else [f'{operand(v.code)} != ""' for word, v in ((first, a), (second, b)) if self._is_loose(word, v)]
        )
        if operator not in COMPARISONS:
            return _unequal(_equal(a, b)) if operator == "!=" else _equal(a, b)
        if self._is_double or all(side.type == "int" or as_number(side).text for side in (a, b)):
            return f"{as_number(a).code} {COMPARISONS[operator]} {as_number(b).code}"
        return f"compares({as_word(a)}, {string(operator)}, {as_word(b)})"
