"""The flags that a script parses itself, as arguments with which the proof reaches their branches."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from repro.port.syntax import Node

GETOPTS = r"getopts +([\"']?)(?P<letters>[\w:?]+)\1 +(?P<variable>\w+)"
_VALUE = "2"


def flags_of(nodes: Sequence[Node]) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(flag for top in nodes for node in top.walk() for flag in _flags(node)))


def long_names(nodes: Sequence[Node]) -> set[str]:
    """As an option's field would be named."""
    patterns = " ".join(node.words[0] for top in nodes for node in top.walk() if node.kind == "item")
    return {name.lower().replace("-", "_") for name in re.findall(r"--(\w[\w-]*)", patterns)}


def _flags(node: Node) -> Iterator[tuple[str, ...]]:
    if node.kind == "simple" and (call := re.fullmatch(GETOPTS, node.text)):
        for letter, takes_value in re.findall(r"(\w)(:?)", call["letters"]):
            yield f"-{letter}", *[_VALUE] * bool(takes_value)
    if node.kind == "item" and (flag := re.search(r"(?:^|\|)\s*[\"']?(--?\w[\w.-]*)(=?)", node.words[0])):
        takes_value = not flag[2] and re.search(r"(?s)\$\{?2|shift +2|shift.*\$\{?1", node.parts[0].text)
        yield flag[1] + f"={_VALUE}" * bool(flag[2]), *[_VALUE] * bool(takes_value)
