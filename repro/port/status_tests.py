"""`if [ $? -ne 0 ]` after a command, as the `|| exit` that it means."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from repro.port.syntax import Node
from repro.port.words import programs_in

_TEST = r"\[\[? +\"?\$\?\"? +(-ne|!=|-gt|-eq|==?) +\"?0\"? +\]\]?"


def without_status_tests(nodes: Sequence[Node], is_launch: Callable[[Node], bool]) -> Iterator[Node]:
    previous: list[Node] = []
    for node in nodes:
        test = node.kind == "if" and re.fullmatch(_TEST, node.parts[0].text)
        if test and previous and previous[0].kind == "simple" and not previous[0].background:
            command, branches = previous[0], [*node.parts[1:], Node("group", "", 0, 0, 0)][:2]
            failure, success = branches if test[1] in ("-ne", "!=", "-gt") else reversed(branches)
            # A failed launch ends the run in any case.
            ends = is_launch(command) or re.search(r"\bexit +-?[1-9]\d*\s*$", failure.text)
            if ends and failure.kind == success.kind == "group" and set(programs_in(failure.text)) <= {"echo", "exit"}:
                parts = [command, Node("simple", "exit 1", node.line, node.line, node.start)]
                yield Node(
                    "||", f"{command.text} || exit 1", command.line, command.last_line, command.start, parts=parts
                )
                yield from (*previous[1:], *success.parts)
                previous = []
                continue
        if node.kind != "comment":
            yield from previous
            previous = []
        previous.append(node)
    yield from previous
