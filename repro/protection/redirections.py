"""Rewriting shell text so that it asks hold_back.sh where each redirection goes. Every line keeps its number."""

from __future__ import annotations

from collections.abc import Iterator

import tree_sitter
import tree_sitter_bash

from repro.errors import ReproError

_FUNCTIONS = {
    **dict.fromkeys((">", ">|", "&>", ">&"), b"_repro_replaced"),
    **dict.fromkeys((">>", "&>>"), b"_repro_appended"),
}
_START = b'"$(_repro_'
# A function's name, and the bytes that become its arguments.
_Call = tuple[bytes, int, int]


def rewritten(text: bytes, name: str, is_strict: bool) -> bytes:
    """With `is_strict`, text that may hide a redirection from the grammar is refused."""
    root = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(text).root_node
    insertions: list[tuple[int, bytes]] = []
    for node in _nodes(root):
        if is_strict and node.is_error and b">" in text[node.start_byte : node.end_byte]:
            place = f"{name}:{text.count(10, 0, node.start_byte) + 1}"
            raise ReproError(f"{place}: cannot tell where this redirection leads; pass --in-place to run it", 2)
        call = _of_a_redirection(node) if node.type == "file_redirect" else _of_a_command(node)
        if call and not text.startswith(_START, call[1]):
            insertions += [(call[1], b'"$(%s ' % call[0]), (call[2], b')"')]
    pieces, position = [], 0
    for offset, insertion in sorted(insertions, key=lambda pair: pair[0]):
        pieces += [text[position:offset], insertion]
        position = offset
    return b"".join([*pieces, text[position:]])


def _nodes(root: tree_sitter.Node) -> Iterator[tree_sitter.Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        pending += node.children
        yield node


def _of_a_redirection(node: tree_sitter.Node) -> _Call | None:
    function = next((_FUNCTIONS[child.type] for child in node.children if child.type in _FUNCTIONS), None)
    target = node.child_by_field_name("destination")
    if not function or not target or target.type == "process_substitution":
        return None
    is_descriptor = any(child.type == ">&" for child in node.children) and (target.text or b"").isdigit()
    if is_descriptor or target.text in (b"/dev/null", b"-"):
        return None
    return function, target.start_byte, _end_of_word(target)


def _end_of_word(node: tree_sitter.Node) -> int:
    """The grammar splits some words, such as `$a/$b.log`."""
    while (following := node.next_named_sibling) and following.start_byte == node.end_byte:
        if following.type.endswith("redirect"):
            break
        node = following
    return node.end_byte


def _of_a_command(node: tree_sitter.Node) -> _Call | None:
    """`eval` and `source` run more text."""
    name = node.child_by_field_name("name") if node.type == "command" else None
    if not name or not (arguments := node.children_by_field_name("argument")):
        return None
    if name.text == b"eval":
        return b"_repro_text", arguments[0].start_byte, arguments[-1].end_byte
    if name.text in (b"source", b".") and arguments[0].type != "process_substitution":
        return b"_repro_script", arguments[0].start_byte, _end_of_word(arguments[0])
    return None
