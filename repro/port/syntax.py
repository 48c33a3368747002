"""A script's structure, from tree-sitter's grammar. Simple commands stay text, which `words` takes apart."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import tree_sitter
import tree_sitter_bash

from repro.compat.shell_text import ShellText

DEPTH_LIMIT = 15
UNREADABLE = "text that the grammar cannot read"
_SIMPLE = {
    *("command", "pipeline", "redirected_statement", "variable_assignment", "variable_assignments", "test_command"),
    *("declaration_command", "unset_command", "negated_command"),
}
_COMPOUND = {"if_statement", "for_statement", "c_style_for_statement", "while_statement", "case_statement", "do_group"}
_NAMES = {"function_definition": "a function", "c_style_for_statement": "a C-style loop"}


class Uncovered(Exception):
    """A construct that has no port."""

    def __init__(self, construct: str, line: int | None = None) -> None:
        super().__init__(construct)
        self.construct, self.line = construct, line


@dataclass
class Node:
    # simple, comment, &&, ||, group, subshell, function, if, for, while, until, lines, case, item, or its own name.
    kind: str
    text: str
    line: int
    last_line: int
    start: int
    background: bool = False
    # A loop's variable and words, or the word and the patterns of a case.
    words: list[str] = field(default_factory=list)
    # The two sides of && or ||; a group's statements; a condition, a body and perhaps an alternative.
    parts: list[Node] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        yield self
        for part in self.parts:
            yield from part.walk()


def last_commands(node: Node) -> set[int]:
    """The places of those whose status may become the block's."""
    parts = [part for part in node.parts if part.kind != "comment"]
    inner = {"group": parts[-1:], "if": parts[1:], "case": parts, "item": parts, "for": parts}.get(node.kind)
    return {node.start} if inner is None else {start for part in inner for start in last_commands(part)}


def parse(source: bytes) -> list[Node]:
    # A backslash before an empty line or the end continues nothing, and the grammar trips over it.
    tidy = re.sub(rb"(?<=[ \t])\\(?=\n(\n|\s*\Z)|\Z)", b" ", source)
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    root = parser.parse(_without_long_pipelines(tidy) + b"\n").root_node
    return _Reader(source).block(root.children, 0).parts


def _without_long_pipelines(source: bytes) -> bytes:
    """After three commands in a pipeline, the grammar may take the next lines for arguments. The length stays."""
    lines = source.split(b"\n")
    for statement in ShellText(source.decode()).statements:
        words = [word.text for word in statement.words]
        if words.count("|") > 1 and not {"{", "}", "(", ")", "do", "done", "fi", "while", "for"} & set(words):
            for number in {word.line - 1 for word in statement.words if word.text == "|"}:
                if b"#" not in lines[number].rpartition(b"|")[2].lstrip()[:1]:
                    lines[number] = re.sub(
                        rb"(?<![|>\\])\|(?![|&])", b" ", re.sub(rb"(?<!\|)\|( *)$", rb"\1\\", lines[number])
                    )
    return b"\n".join(lines)


class _Reader:
    def __init__(self, source: bytes) -> None:
        self._source = source

    def _node(self, kind: str, first: Any, last: Any = None, **more: Any) -> Node:
        last = last or first
        text = self._source[first.start_byte : last.end_byte].decode()
        return Node(kind, text, first.start_point[0] + 1, last.end_point[0] + 1, first.start_byte, **more)

    def block(self, children: Iterable[Any], depth: int) -> Node:
        parts: list[Node] = []
        for child in children:
            if child.type == "&" and parts:
                parts[-1].background = True
            elif child.is_named:
                parts.append(self._statement(child, depth + 1))
        return Node("group", "\n".join(part.text for part in parts), 0, 0, 0, parts=parts)

    def _statement(self, node: Any, depth: int, last: Any = None) -> Node:
        """`last` is a redirection that the grammar has put around the whole list."""
        if depth > DEPTH_LIMIT:
            raise Uncovered(f"nesting deeper than {DEPTH_LIMIT}", node.start_point[0] + 1)
        kind, children = node.type, node.children
        if kind == "redirected_statement" and children[0].type == "list":
            return self._statement(children[0], depth, last or node)
        if kind == "redirected_statement" and children[0].text.startswith(b"while") and len(children) == 2 and not last:
            loop = self._statement(children[0], depth)
            file = re.fullmatch(r"< *([^<(\s].*)", self._node("", children[1]).text)
            if file and loop.parts and re.match(r"(IFS=\S* +)?read ", loop.parts[0].text):
                return self._node("lines", node, words=["", file[1]], parts=loop.parts)
        if kind == "list":
            left, right = [child for child in children if child.is_named and child.type != "comment"][:2]
            operator = next(child.type for child in children if child.type in ("&&", "||"))
            sides = [self._statement(left, depth + 1), self._statement(right, depth + 1, last)]
            return self._node(operator, node, last, parts=sides)
        if node.text.startswith(b"((") or (kind in _SIMPLE and not _holds_compound(node)):
            simple = self._node("simple", node, last)
            return simple if len(ShellText(simple.text).statements) == 1 else self._node(UNREADABLE, node, last)
        if last or kind in _SIMPLE:
            return self._node("a block in a pipeline or with a redirection", node, last)
        if kind == "compound_statement":
            return self._node("group", node, parts=self.block(children, depth).parts)
        if kind == "subshell":
            return self._node("subshell", node, parts=self.block(children, depth).parts)
        if kind == "function_definition" and children[-1].type == "compound_statement":
            name = next(child.text.decode() for child in children if child.type == "word")
            return self._node("function", node, words=[name], parts=[self.block(children[-1].children, depth)])
        if kind == "if_statement":
            return self._if(node, children, depth)
        if kind == "for_statement" and children[0].type == "for":
            body = children[-1]
            head = self._source[children[1].end_byte : body.start_byte].decode()
            return self._node(
                "for", node, words=[children[1].text.decode(), head], parts=[self.block(body.children, depth)]
            )
        if kind == "c_style_for_statement" and children[-1].type == "do_group":
            head = self._source[children[0].end_byte : children[-1].start_byte].decode()
            return self._node("for", node, words=["", head], parts=[self.block(children[-1].children, depth)])
        if kind == "while_statement":
            return self._node(
                children[0].type,
                node,
                parts=[self.block(children[1:-1], depth), self.block(children[-1].children, depth)],
            )
        if kind == "case_statement":
            items = [self._item(child, depth) for child in children if child.type == "case_item"]
            return self._node("case", node, words=[children[1].text.decode()], parts=items)
        other = UNREADABLE if kind == "ERROR" else _NAMES.get(kind, f"`{children[0].type}`" if children else kind)
        return self._node("comment" if kind == "comment" else other, node)

    def _if(self, node: Any, children: list[Any], depth: int, later: list[Any] | None = None) -> Node:
        then = next((index for index, child in enumerate(children) if child.type == "then"), None)
        if then is None:
            return self._node(UNREADABLE, node)
        clauses = [*(child for child in children if child.type in ("elif_clause", "else_clause")), *(later or ())]
        parts = [
            self.block(children[:then], depth),
            self.block((c for c in children[then:] if c not in clauses), depth),
        ]
        if clauses and clauses[0].type == "elif_clause":
            parts.append(self._if(clauses[0], clauses[0].children, depth, clauses[1:]))
        elif clauses:
            parts.append(self.block(clauses[0].children, depth))
        return self._node("if", node, parts=parts)

    def _item(self, node: Any, depth: int) -> Node:
        children = node.children
        close = next((index for index, child in enumerate(children) if child.type == ")"), None)
        if close is None or children[-1].type in (";&", ";;&"):
            return self._node("a case that falls through", node)
        patterns = self._source[node.start_byte : children[close].start_byte].decode().lstrip("(")
        return self._node("item", node, words=[patterns], parts=[self.block(children[close:], depth)])


def _holds_compound(node: Any) -> bool:
    inner = (child for child in node.children if child.type in _SIMPLE)
    is_block = (child.type in (*_COMPOUND, "compound_statement", "subshell") for child in node.children)
    return (any(is_block) and not node.text.lstrip(b"! ").startswith(b"((")) or any(map(_holds_compound, inner))
