"""The builtins that set variables: export, local, declare, unset, read, let and their like."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NoReturn

from repro.port.assignments import Assigner, Lines, exporting
from repro.port.expansions import Expander
from repro.port.python_text import Value, as_text, constant, string
from repro.port.syntax import Node, Uncovered
from repro.port.words import SimpleCommand, here_document, literal

DECLARING = ("export", "local", "declare", "typeset", "readonly")
_STEP = r"\s*(?:(\w+)\s*([-+])\2|([-+])\3\s*(\w+)|(\w+)\s*([-+*/%]?)=(?!=)(.+?))\s*"


def as_assignment(formula: str) -> str | None:
    """`i++`, `i += 2` or `i = j` as `i=$((...))`."""
    if not (match := re.fullmatch(_STEP, formula)):
        return None
    name, operator = match[1] or match[4] or match[5], match[2] or match[3] or match[6]
    return f"{name}=$(({name} {operator} ({match[7] or 1})))" if operator else f"{name}=$(({match[7]}))"


class Declarations:
    def __init__(self, expander: Expander) -> None:
        self._expander, self._scope, self._assigner = expander, expander.scope, Assigner(expander)

    def declare(self, program: str, words: Sequence[str], node: Node, comment: str | None) -> Lines:
        flags = "".join(word[1:] for word in words if word.startswith("-"))
        if set(flags) - set("" if program == "export" else "arx"):
            raise Uncovered(f"`{program} -{flags}`")
        scope, lines = self._scope, Lines()
        is_exported = program == "export" or "x" in flags
        words = [word for word in words if not word.startswith("-")]
        for index, word in enumerate(words):
            name = word.partition("=")[0]
            # Bash expands all the words before it assigns any.
            if any(re.search(rf"\$\{{?{re.escape(earlier.partition('=')[0])}\b", word) for earlier in words[:index]):
                raise Uncovered(f"`{program}` that reads its own earlier word")
            if program == "local" or (scope.function and program in ("declare", "typeset")):
                self._make_local(name, word, is_exported)
                word = word if "=" in word else f"{name}={'()' * ('a' in flags)}"
            elif "a" in flags and "=" not in word and name not in scope.seen:
                word = f"{name}=()"
            if not re.fullmatch(r"\w+", word):
                lines += self._assigner.assign(word, node, comment, is_exported)
            elif is_exported:
                scope.facts.exported.add(word)
                if scope.knows(word):
                    lines.append(exporting(word, scope.read(word)))
                elif scope.has_sourced:
                    lines += [f"if script.is_set({string(word)}):", f"    {exporting(word, scope.read(word))}"]
        return lines

    def _make_local(self, name: str, word: str, is_exported: bool) -> None:
        scope = self._scope
        if not scope.function or is_exported or name in scope.facts.exported:
            raise Uncovered(f"`local {name}`, which is exported or outside a function")
        is_read_before = name in scope.reads or re.search(rf"\$\{{?{name}\b", word)
        if name not in scope.function.locals and is_read_before:
            raise Uncovered(f"`local {name}` after the function has read the outer one")
        scope.function.locals.add(name)

    def unset(self, words: Sequence[str]) -> Lines:
        scope, lines = self._scope, Lines()
        if any(word.startswith("-") or "[" in word for word in words):
            raise Uncovered("`unset` in this form")
        for name in filter(scope.knows, words):
            scope.facts.unset.add(name)
            is_array = scope.facts.types.get(name) == "array"
            lines += self._assigner.store(name, Value("[]", "list", True) if is_array else constant(""), is_array)
        return [*lines, f"script.unset({', '.join(as_text(self._expander.value(word)).code for word in words)})"]

    def default(self, word: str, node: Node, comment: str | None) -> Lines | None:
        """`: ${NAME:=default}`, and `: ${NAME:?complaint}`."""
        if not (match := re.fullmatch(r"(?s)(\"?)\$\{(\w+):([=?])(.*)\}\1", word)):
            return None
        if match[3] == "?":
            return [self._expander.value(word).code]
        start = node.start + len(node.text[: node.text.index(word) + match.start(4)].encode())
        text = f"{match[2]}={match[1]}${{{match[2]}:-{match[4]}}}{match[1]}"
        return self._assigner.assign(text, node, comment, False, (start, start + len(match[4].encode())))

    def read(self, command: SimpleCommand, node: Node) -> Lines:
        names = _names(command)
        ((sign, word),) = command.redirections if len(command.redirections) == 1 else [("", "")]
        is_whole = all(has_flag(command, flag) for flag in "dr") and "" in map(literal, command.words)
        if sign in ("<<", "<<-") and is_whole and len(names) == 1 and not command.assignments:
            text = here_document(node.text, " \t\n")
            return self._assigner.assign(f"{names[0]}={text}", node, None, False) if text else _refuse_read()
        if sign != "<<<" or any(re.search(rf"\$\{{?{name}\b", word) for name in names[:-1]):
            _refuse_read()
        return self.read_fields(command, as_text(self._expander.value(word)).code)

    def read_fields(self, command: SimpleCommand, line: str) -> Lines:
        """`line` is the code of the text that it reads."""
        names = _names(command)
        separators = [literal(one.removeprefix("IFS=")) for one in command.assignments if one.startswith("IFS=")]
        (separator,) = separators[-1:] or [" "]
        if not names or separator is None or any(re.match(r"-.*[^ra]", word) for word in command.words):
            _refuse_read()
        if not separator and len(names) == 1 and not has_flag(command, "a"):
            return self._assigner.store(names[0], Value(line))
        if len(separator) != 1:
            _refuse_read()
        if has_flag(command, "a"):
            return self._assigner.store(names[0], Value(f"fields({line}, {string(separator)})", "list"), is_array=True)
        values = (Value(f"fields({line}, {string(separator)}, {len(names)})[{index}]") for index in range(len(names)))
        return [one for name, value in zip(names, values, strict=True) for one in self._assigner.store(name, value)]


def has_flag(command: SimpleCommand, letter: str) -> bool:
    return any(word.startswith("-") and letter in word for word in command.words)


def _names(command: SimpleCommand) -> list[str]:
    return [word for word in command.words[1:] if re.fullmatch(r"\w+", word)]


def _refuse_read() -> NoReturn:
    raise Uncovered("`read` in this form")
