"""A script's statements as the body of `plan`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from repro.port.chains import Chains, InBash, InTurn
from repro.port.commands import Commands
from repro.port.comments import as_comment, as_help, directly_above
from repro.port.conditions import condition, matching
from repro.port.expansions import Expander
from repro.port.functions import Functions
from repro.port.launches import Launches, Plumbing
from repro.port.loops import for_head, getopts_head, getopts_variables, lines_head, while_head
from repro.port.python_text import INDENT, laid_out
from repro.port.shell_steps import ShellSteps, is_report
from repro.port.status_tests import without_status_tests
from repro.port.syntax import Node, Uncovered, last_commands
from repro.port.words import programs_in, tokens

_CHANGES_THE_SHELL = (
    r"script\.(export|assign|unset|source|conda|module|cd|cd_back|pushd|popd|shift|set_arguments|pipefail)\("
    r"|^ *(?!script)\w+\("
)


class Body:
    def __init__(self, expander: Expander, launches: Launches) -> None:
        self._expander, self._scope, self._launches = expander, expander.scope, launches
        self._steps = ShellSteps(expander, launches)
        self._functions = Functions(expander, self._steps, self._nested)
        self._chains = Chains(expander, launches, self._steps)
        self._commands = Commands(expander, launches, self._steps, self._functions)

    def whole(self, nodes: Sequence[Node]) -> list[str]:
        self._scope.last_statement = next((node.start for node in nodes[::-1] if node.kind != "comment"), None)
        return list(self._functions.filled_in(self._block(nodes, INDENT, is_top=True)))

    def _report_start(self, nodes: Sequence[Node]) -> int:
        """From here on, the script only reads what its last launch wrote, and prints or files the figures."""
        launching = [index for index, node in enumerate(nodes) if any(map(self._launches.is_launch, node.walk()))]
        others = [index for index, node in enumerate(nodes) if not is_report(node)]
        return max([*launching, *others]) + 1 if launching else len(nodes)

    def _block(self, nodes: Sequence[Node], indent: str, is_top: bool = False) -> list[str]:
        nodes = list(without_status_tests(nodes, self._launches.is_launch))
        scope, report_start = self._scope, self._report_start(nodes) if is_top else len(nodes)
        lines: list[str] = []
        comments: list[Node] = []
        previous: Node | None = None
        for index, node in enumerate(nodes):
            if node.kind == "comment":
                is_trailing = previous and previous.last_line == node.line
                comments += [] if is_trailing or node.text.startswith("#!") else [node]
                continue
            trailing = [
                one for one in nodes[index + 1 : index + 2] if one.kind == "comment" and one.line == node.last_line
            ]
            above, settings, before = directly_above(comments, node), len(scope.settings), scope.snapshot()
            scope.is_in_report = index >= report_start and "&" not in scope.stale if is_top else scope.is_in_report
            try:
                node = replace(node, background=self._runs_beside(node, nodes[index + 1 :], is_top))
                own = self._statement_or_step(node, indent, as_help(trailing or above) if is_top else None)
            except Uncovered:
                if not (is_top and scope.is_in_report):
                    raise
                scope.restore(before)
                reason = f"{indent}# This reads what the trainer wrote, so it runs in its turn, in bash."
                return [*lines, "", reason, *self._steps.in_bash(nodes[index:], indent)]
            is_setting = len(scope.settings) > settings
            kept = [one for one in (*comments, *trailing) if not (is_setting and one in (trailing or above))]
            if lines and previous and (comments or [node])[0].line > previous.last_line + 1 and (own or kept):
                lines.append("")
            lines += [*(indent + as_comment(one) for one in kept), *own]
            comments, previous = [], node
            if _leaves(own, indent):
                break
        return [*lines, *(indent + as_comment(one) for one in comments)]

    def _runs_beside(self, node: Node, later: Sequence[Node], is_top: bool) -> bool:
        """A lone launch that only a `wait` or the script's end follows may as well run in the foreground."""
        if not node.background:
            return False
        following = next((one.text for one in later if one.kind != "comment"), "wait" if is_top else "")
        return following != "wait" or "&" in self._scope.stale or not self._launches.is_launch(node)

    def _statement_or_step(self, node: Node, indent: str, comment: str | None) -> list[str]:
        before = self._scope.snapshot()
        try:
            if node.background:
                return self._job(replace(node, background=False), indent)
            return self._statement(node, indent, comment)
        except Uncovered as refusal:
            refusal.line = refusal.line or node.line
            # A launch leaves the plan only where it is one part of a pipeline.
            must_stay = self._launches.is_launch(node) and not isinstance(refusal, Plumbing)
            if must_stay or self._scope.is_in_report or node.kind == "function" or not self._steps.stands_alone(node):
                raise
            self._scope.restore(before)
            try:
                return self._steps.instead_of(node, refusal, indent)
            except Uncovered:
                raise refusal from None

    def _statement(self, node: Node, indent: str, comment: str | None, must_succeed: bool | None = None) -> list[str]:
        if node.kind == "simple" and (call := self._functions.with_its_variables(node)):
            return self._subshell(call, indent, "subshell")
        if node.kind == "simple":
            lines = self._commands.translate(node, comment, must_succeed)
            return [text for line in lines for text in laid_out(line, indent)]
        if node.kind == "group":
            return self._block(node.parts, indent)
        if node.kind == "function":
            return self._functions.define(node, is_top=comment is not None)
        if node.kind == "subshell":
            return self._subshell(replace(node, kind="group"), indent, "subshell")
        if node.kind in ("&&", "||"):
            return self._chain(node, indent, comment)
        if node.kind == "if":
            return self._branches(self._clauses(node), indent)
        if node.kind == "case":
            return self._branches(self._cases(node), indent)
        if node.kind in ("for", "while", "until", "lines"):
            return self._loop(node, indent)
        raise Uncovered(node.kind)

    def _job(self, node: Node, indent: str) -> list[str]:
        """A signal to `$!` reaches the same process in the recipe only where the job is one program."""
        scope, programs = self._scope, programs_in(node.text)
        is_one_program = node.kind == "simple" and len(programs) == 1 and programs[0] not in scope.functions
        may_be_signalled = "$!" in scope.source and "kill" in scope.source
        scope.server = node.start if is_one_program and may_be_signalled else None
        lines = self._subshell(node, indent, "job")
        scope.stale.pop("!", None)
        if scope.subshell:
            scope.stale["!"] = ("the id of a job that a subshell starts", node.line)
        elif may_be_signalled and not is_one_program:
            scope.stale["!"] = ("the id of a pipeline, a block or a function, in a script that kills", node.line)
        return lines

    def _subshell(self, node: Node, indent: str, kind: str) -> list[str]:
        scope, before = self._scope, self._scope.snapshot()
        outer = (scope.subshell, scope.can_break, scope.stops_at_failure, scope.forbids_unset, scope.has_pipefail)
        scope.subshell, scope.can_break = "job" if "job" in (kind, scope.subshell) else kind, False
        if kind == "job":
            scope.stale["&"] = ("a look at files or results while a job runs in the background", None)
        scope.last_commands |= last_commands(node)
        try:
            body = self._nested(node, indent + INDENT)
        finally:
            scope.subshell, scope.can_break, scope.stops_at_failure, scope.forbids_unset, scope.has_pipefail = outer
        scope.sure, scope.stale = before.sure, {**scope.stale, **before.stale}
        if kind == "job" or any(re.search(_CHANGES_THE_SHELL, line) for line in body):
            lines = [f"{indent}with script.{'background' if kind == 'job' else kind}():", *body]
        else:
            lines = [line.removeprefix(INDENT) for line in body]
        for name in sorted({*scope.assignments[len(before.assignments) :]} - before.stale.keys()):
            if name not in scope.facts.restored:
                scope.stale[name] = (f"{name}, which a subshell sets and a later line reads", None)
                continue
            scope.stale.pop(name, None)
            own, kept = scope.read(name, as_words=True).code, scope.name_of(f"outer {name} {node.line}")
            is_list = scope.facts.types.get(name) in ("list", "array")
            lines = [f"{indent}{kept} = {own}{'[:]' * is_list}", *lines, f"{indent}{own} = {kept}"]
        return lines

    def _chain(self, node: Node, indent: str, comment: str | None) -> list[str]:
        shape = self._chains.shape(node)
        if isinstance(shape, InBash):
            return self._steps.in_bash([node], indent)
        if isinstance(shape, InTurn):
            return [line for part, must in shape.parts for line in self._statement(part, indent, comment, must)]
        return self._branches(iter(shape), indent)

    def _clauses(self, node: Node) -> Iterator[tuple[str | None, Node]]:
        yield condition(node.parts[0], self._expander), node.parts[1]
        for other in node.parts[2:]:
            yield from self._clauses(other) if other.kind == "if" else [(None, other)]

    def _cases(self, node: Node) -> Iterator[tuple[str | None, Node]]:
        if "$(" in node.words[0] or "RANDOM" in node.words[0]:
            raise Uncovered("a case over a command's output")
        for item in node.parts:
            if item.kind != "item":
                raise Uncovered(item.kind, item.line)
            patterns = [word.text for word in tokens(item.words[0]) if word.text != "|"]
            subject = self._expander.value(node.words[0])
            yield None if "*" in patterns else matching(subject, patterns, self._expander), item.parts[0]

    def _branches(self, branches: Iterator[tuple[str | None, Node]], indent: str) -> list[str]:
        """The conditions come lazily, so that each is read in the state before any branch."""
        scope, before = self._scope, self._scope.snapshot()
        lines: list[str] = []
        outcomes = []
        for test, body in branches:
            own = self._nested(body, indent + INDENT)
            if test is None and not lines:
                return [line.removeprefix(INDENT) for line in own]
            lines += [f"{indent}else:" if test is None else f"{indent}{'elif' if lines else 'if'} {test}:", *own]
            if not _leaves(own, indent + INDENT):
                outcomes.append((scope.sure, scope.stale))
            scope.sure, scope.stale = set(before.sure), dict(before.stale)
            if test is None:
                break
        else:
            outcomes.append((before.sure, before.stale))
        if outcomes:
            scope.sure = set.intersection(*(sure for sure, _ in outcomes))
            scope.stale = {name: why for _, stale in outcomes for name, why in stale.items()}
        return lines

    def _nested(self, body: Node, indent: str) -> list[str]:
        own = self._block(body.parts if body.kind == "group" else [body], indent)
        return (
            own if any(line.strip() and not line.lstrip().startswith("#") for line in own) else [*own, f"{indent}pass"]
        )

    def _loop(self, node: Node, indent: str) -> list[str]:
        scope, before = self._scope, self._scope.snapshot()
        head = {"for": for_head, "lines": lines_head}.get(node.kind, getopts_head)(node, indent, self._expander)
        left_over = scope.facts.stale_in_loop.setdefault(node.start, {})
        scope.stale |= {
            name: why for name, why in left_over.items() if name not in scope.assignments[len(before.assignments) :]
        }
        outer = scope.loops, scope.can_break
        scope.loops, scope.can_break = scope.loops + 1, True
        try:
            lines = [
                *(head or while_head(node, indent, self._expander)),
                *self._nested(node.parts[-1], indent + INDENT),
            ]
        finally:
            scope.loops, scope.can_break = outer
        own = re.findall(r"\b(?!_\b)\w+", head[0].partition(" in ")[0])[1:] if head else []
        if not all(re.search(rf"\b{name}\b", "".join(lines[1:])) for name in own):
            # A function, or a later line, reads the variable.
            lines[0] += "  # noqa: B007"
        left_over |= scope.stale
        scope.sure, scope.stale = before.sure, {**before.stale, **scope.stale}
        scope.stale |= dict.fromkeys(getopts_variables(node), ("a variable of `getopts` after its loop", node.line))
        return lines


def _leaves(lines: Sequence[str], indent: str) -> bool:
    return any(re.match(rf"{indent}(raise |return\b)", line) for line in lines)
