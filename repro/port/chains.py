"""What `a && b` and `a || b` become."""

from __future__ import annotations

import re
from typing import NamedTuple

from repro.port.conditions import condition, is_condition, negated
from repro.port.declarations import as_assignment
from repro.port.expansions import Expander
from repro.port.launches import Launches
from repro.port.shell_calls import OUTLASTING, assigned_in
from repro.port.shell_steps import ShellSteps
from repro.port.syntax import Node, Uncovered, last_commands
from repro.port.words import programs_in

Branches = list[tuple[str | None, Node]]


class InBash:
    """One shell step."""


class InTurn(NamedTuple):
    # Each with whether it must succeed; None leaves that to `set -e`.
    parts: list[tuple[Node, bool | None]]


class Chains:
    def __init__(self, expander: Expander, launches: Launches, steps: ShellSteps) -> None:
        self._expander, self._scope, self._launches, self._steps = expander, expander.scope, launches, steps

    def shape(self, node: Node) -> Branches | InTurn | InBash:
        left, right = node.parts
        if self._cannot_fail(left):
            return self._after_a_success(node)
        if node.kind == "||" and left.kind == "&&" and self._cannot_fail(left.parts[1]):
            then = left.parts[1]
            if any(map(self._launches.is_launch, then.walk())) and not _gives_up(right):
                raise Uncovered("a command that runs only if a launch fails")
            return [(self._test(left.parts[0]), then), (None, right)]
        if left.kind == "&&" and not is_condition(left) and (node.kind == "&&" or _gives_up(right)):
            first, second = left.parts
            if node.kind == "||":
                return InTurn([(_chain("||", one, right), None) for one in (first, second)])
            if any(self._cannot_fail(one) for one in left.walk() if one.kind == "simple"):
                rest = _chain("&&", second, right)
                self._scope.last_commands |= {rest.start} if node.start in self._scope.last_commands else set()
                return self.shape(_chain("&&", first, rest))
        if not is_condition(left):
            is_program = left.kind == "simple" and not set(programs_in(left.text)) & self._scope.functions.keys()
            # These keep the plan in one stage.
            if node.kind == "||" and is_program and right.text in ("true", ":"):
                return InTurn([(left, False)])
            is_plain_exit = right.text == "exit 1" or (_gives_up(right) and "&" in self._scope.stale)
            if node.kind == "||" and is_program and is_plain_exit and not left.text.startswith("mkdir"):
                return InTurn([(left, True)])
            if self._steps.stands_alone(node) and not assigned_in(node.text) and not self._decides(node):
                return InBash()
        test = self._test(left)
        failure = Node("simple", "exit 1", node.line, node.line, node.start)
        if node.kind == "&&":
            return [(test, right), *[(None, failure)] * self._decides(node)]
        return [(negated(test), failure if right.text == "return" and self._scope.stops_at_failure else right)]

    def _test(self, node: Node) -> str:
        if any(self._cannot_fail(one) for one in node.walk() if one.kind == "simple"):
            raise Uncovered("a chain of && and || that is this long")
        return condition(node, self._expander)

    def _decides(self, node: Node) -> bool:
        """Under `set -e`, a function or a subshell that ends in a failed test ends the script."""
        return self._scope.stops_at_failure and node.start in self._scope.last_commands

    def _cannot_fail(self, node: Node) -> bool:
        """Or its failure ends the run anyway, as a launch's does."""
        if node.kind != "simple":
            return node.kind == "&&" and all(map(self._cannot_fail, node.parts))
        if node.text.startswith("(("):
            return bool(as_assignment(node.text[2:-2]))
        programs = programs_in(node.text)
        if function := self._scope.functions.get("".join(programs[:1])):
            last = last_commands(function.node.parts[0])
            ends = [one for one in function.node.walk() if one.start in last and one.kind == "simple"]
            is_sure = bool(ends) and all(one.text != node.text and self._cannot_fail(one) for one in ends)
            return is_sure and "return" not in programs_in(function.node.text)
        if not programs:
            return True
        is_builtin = programs[0] in (*OUTLASTING, "echo", "true", ":") and len(programs) == 1
        return is_builtin or node.text.startswith("mkdir -p ") or self._launches.is_launch(node)

    def _after_a_success(self, node: Node) -> InTurn:
        left, right = node.parts
        if node.kind == "&&" and (
            right.text in ("break", "continue") and any(map(self._launches.is_launch, left.walk()))
        ):
            raise Uncovered("a loop that waits, or tries again")
        if node.kind == "&&" and re.match(r"\w+=\"?(\$\((?!\()|`)", left.text):
            raise Uncovered("a command that runs only if a substitution succeeds")
        if node.kind == "&&":
            return InTurn([(left, True), (right, None)])
        if _gives_up(right):
            return InTurn([(left, True)])
        if right.text in ("true", ":") and not any(map(self._launches.is_launch, left.walk())):
            return InTurn([(left, False)])
        raise Uncovered("a command that runs only if another fails")


def _chain(kind: str, left: Node, right: Node) -> Node:
    return Node(kind, f"{left.text} {kind} {right.text}", left.line, right.last_line, left.start, parts=[left, right])


def _gives_up(node: Node) -> bool:
    ends = re.search(r"(^|[;\n]\s*)exit( +-?[1-9]\d*| +\$\?)?;?\s*\}?$", node.text)
    return bool(ends) and set(programs_in(node.text)) <= {"echo", "printf", "exit"}
