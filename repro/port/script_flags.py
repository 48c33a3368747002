"""The flags that a script parses itself, as arguments with which the proof reaches their branches."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from repro.port.syntax import Node
from repro.recipes.common_options import HARNESS_OPTIONS

GETOPTS = r"getopts +([\"']?)(?P<letters>[\w:?]+)\1 +(?P<variable>\w+)"
_LONG = r"--\w[\w-]*"
_VALUE = "2"


def flags_of(nodes: Sequence[Node]) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(flag for top in nodes for node in top.walk() for flag in _flags(node)))


def long_names(nodes: Sequence[Node]) -> set[str]:
    """Return those of the script's own flags, as an option's field would be named."""
    return {flag[2:].lower().replace("-", "_") for flag in _tested_flags(nodes) if flag.startswith("--")}


def shared_with_repro(nodes: Sequence[Node]) -> list[str]:
    """Return the flags of ours that the script looks for, or gives to a command beside its own arguments."""
    commands = (node.text for top in nodes for node in top.walk() if node.kind == "simple")
    handing_on = " ".join(text for text in commands if re.search(r"\$\{?[@*]", text))
    found = {flag.lower().replace("_", "-") for flag in (*_tested_flags(nodes), *re.findall(_LONG, handing_on))}
    return [flag for flag in ("-h", *(f"--{name}" for name in HARNESS_OPTIONS)) if flag in found]


def _tested_flags(nodes: Sequence[Node]) -> Iterator[str]:
    for node in (node for top in nodes for node in top.walk()):
        if node.kind == "item":
            yield from re.findall(rf"{_LONG}|(?<![\w-])-h\b", node.words[0])
        elif node.kind == "simple" and re.match(r"(\[\[?|test) ", node.text):
            yield from re.findall(rf"=~? +[\"'^]*({_LONG}|-h\b)", node.text)
        elif node.kind == "simple" and (call := re.fullmatch(GETOPTS, node.text)) and "h" in call["letters"]:
            yield "-h"


def _flags(node: Node) -> Iterator[tuple[str, ...]]:
    if node.kind == "simple" and (call := re.fullmatch(GETOPTS, node.text)):
        for letter, takes_value in re.findall(r"(\w)(:?)", call["letters"]):
            yield f"-{letter}", *[_VALUE] * bool(takes_value)
    if node.kind == "item" and (flag := re.search(r"(?:^|\|)\s*[\"']?(--?\w[\w.-]*)(=?)", node.words[0])):
        takes_value = not flag[2] and re.search(r"(?s)\$\{?2|shift +2|shift.*\$\{?1", node.parts[0].text)
        yield flag[1] + f"={_VALUE}" * bool(flag[2]), *[_VALUE] * bool(takes_value)
