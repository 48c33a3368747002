"""A script's functions as functions nested in `plan`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from repro.port.arguments import items_of
from repro.port.expansions import Expander
from repro.port.python_text import INDENT, Group
from repro.port.scope import Function
from repro.port.shell_calls import OUTLASTING, assigned_in, with_definitions
from repro.port.shell_steps import ShellSteps
from repro.port.syntax import Node, Uncovered, last_commands
from repro.port.tables import members
from repro.port.words import commands_in, programs_in, tokens

_PLACE = f"{INDENT}\0"


class Functions:
    """A body is translated at its first call, when its variables are known. One with no call is left out."""

    def __init__(self, expander: Expander, steps: ShellSteps, block: Callable[[Node, str], list[str]]) -> None:
        self._expander, self._scope, self._steps, self._block = expander, expander.scope, steps, block

    def define(self, node: Node, is_top: bool) -> list[str]:
        name = node.words[0]
        if not is_top or name in self._scope.functions:
            raise Uncovered("a function that is defined twice, or inside a block")
        self._scope.functions[name] = Function(node)
        return [_PLACE + name]

    def filled_in(self, lines: Sequence[str]) -> Iterator[str]:
        for line in lines:
            yield from self._scope.functions[line.removeprefix(_PLACE)].lines if line.startswith(_PLACE) else [line]

    def with_its_variables(self, node: Node) -> Node | None:
        """`A=1 f x` as `export A=1; f x`, for a subshell."""
        command = commands_in(node.text)[0]
        function = self._scope.functions.get("".join(command.words[:1]))
        if not function or not command.assignments or any(word.is_operator for word in tokens(node.text)):
            return None
        whole, call = with_definitions(node.text, self._scope), " ".join(command.words)
        is_read = any(re.search(rf"\$\{{?{one.partition('=')[0]}\b", call) for one in command.assignments)
        if is_read or assigned_in(whole) or set(programs_in(whole)) & OUTLASTING - {"local", "return", "shift"}:
            raise Uncovered("a function that gets variables of its own, and changes the shell")
        texts = (f"export {' '.join(command.assignments)}", call)
        return replace(node, kind="group", parts=[replace(node, text=text) for text in texts])

    def call(self, name: str, words: Sequence[str]) -> Group:
        scope, function = self._scope, self._scope.functions[name]
        items = items_of(words, self._expander)
        if function.is_open:
            raise Uncovered("a function that calls itself")
        if not function.lines:
            self._translate(name, function)
        if scope.function and (function.reads | function.assigns) & scope.function.locals:
            raise Uncovered("a function that uses its caller's local variable")
        if function.awaited_options != scope.awaits_options and function.reads & scope.settings.keys():
            raise Uncovered("a function that reads an option before and after parse_options")
        for variable in function.needs:
            scope.read(variable, as_words=True)
        scope.reads |= function.reads
        scope.seen |= function.assigns
        scope.assignments += function.assigns
        scope.stale |= function.leaves_stale
        passed = members(items, as_texts=True)
        if not function.takes_any and (len(items) > function.parameters or any(item.is_many for item in items)):
            passed = [Group("*[", passed, f"][:{function.parameters}]")] * bool(function.parameters)
        return Group(f"{scope.name_of(name + '()')}(", passed, ")")

    def _translate(self, name: str, function: Function) -> None:
        scope, text = self._scope, function.node.text
        function.takes_any = bool(re.search(r"\$\{?[@*#](?!\w)|\bshift\b", text)) or name in scope.facts.take_any
        before, caller = scope.snapshot(), (scope.function, scope.loops, scope.can_break, scope.subshell, scope.reads)
        scope.function, scope.loops, scope.can_break, scope.subshell, scope.reads = function, 0, False, "", set()
        function.is_open, function.awaited_options = True, scope.awaits_options
        scope.last_commands |= last_commands(function.node.parts[0])
        entered = scope.snapshot()
        try:
            try:
                body = self._block(function.node.parts[0], INDENT * 2)
            except Uncovered as refusal:
                scope.restore(entered)
                function.takes_any, function.locals = True, set()
                if not self._steps.stands_alone(function.node):
                    raise
                body = self._steps.instead_of(function.node, refusal, INDENT * 2, f'\n{name} "$@"')
            function.reads = scope.reads - function.locals
            function.assigns = set(scope.assignments[len(before.assignments) :]) - function.locals
            function.needs = function.reads & before.sure
            own = function.locals | before.stale.keys()
            function.leaves_stale = {variable: why for variable, why in scope.stale.items() if variable not in own}
        finally:
            function.is_open, reads = False, scope.reads
            scope.restore(before)
            scope.function, scope.loops, scope.can_break, scope.subshell, scope.reads = caller
        scope.facts.locals_read[name] = reads & function.locals
        shared = [scope.name_of(variable) for variable in self._shared(function)]
        numbered = (f'argument_{number + 1}: str = ""' for number in range(function.parameters))
        parameters = "*arguments: str" if function.takes_any else ", ".join(numbered)
        head = [f"{INDENT}def {scope.name_of(name + '()')}({parameters}) -> None:"]
        function.lines = ["", *head, *[f"{INDENT * 2}nonlocal {', '.join(shared)}"] * bool(shared), *body, ""]

    def _shared(self, function: Function) -> Iterator[str]:
        """What it assigns for the rest of the script, or for its own next call."""
        scope = self._scope
        outside = scope.source.replace(function.node.text, "")
        for variable in sorted(function.assigns & scope.facts.read):
            if variable in scope.facts.inherited or re.search(rf"\b{variable}\b", outside):
                if variable not in scope.sure:
                    scope.inherit(variable)
                scope.facts.shared.add(variable)
                yield variable
