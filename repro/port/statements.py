"""A script's statements as the body of `plan`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from repro.plan.secrets import mask_text
from repro.port.arguments import items_of, members
from repro.port.commands import Commands
from repro.port.conditions import condition, is_condition, matching, negated
from repro.port.expansions import Expander
from repro.port.python_text import Group, Value, flat, laid_out, string
from repro.port.syntax import Node, TooLate, Uncovered
from repro.port.words import pieces, tokens

_INDENT = "    "
# What may follow the last launch in one shell step: it reads the log, and prints or files the figures.
_REPORTS = (
    r"\w+\+?=|(echo|printf|grep|awk|sed|cat|tail|head|cut|chmod|find|wait|exit|export"
    r"|mkdir|cp|mv|rm|ls|date|set|:)(\s|$)|\[\[? |\(\("
)
_OUTLASTS = r"(export|cd|pushd|source|\.|set|unset|exit|break|continue|shift|eval|exec|trap)(\s|$)"


class Body:
    def __init__(self, expander: Expander, commands: Commands) -> None:
        self._expander, self._scope, self._commands = expander, expander.scope, commands
        self._nodes: list[Node] = []

    def whole(self, nodes: Sequence[Node]) -> list[str]:
        self._nodes = [inner for node in nodes for inner in node.walk()]
        launching = [index for index, node in enumerate(nodes) if any(map(self._commands.is_launch, node.walk()))]
        return self._block(nodes, _INDENT, is_top=True, report_from=launching[-1] + 1 if launching else len(nodes))

    def _block(
        self, nodes: Sequence[Node], indent: str, is_top: bool = False, report_from: int | None = None
    ) -> list[str]:
        lines: list[str] = []
        comments: list[Node] = []
        previous: Node | None = None
        for index, node in enumerate(nodes):
            if node.kind == "comment":
                is_trailing = previous and previous.last_line == node.line
                comments += [] if is_trailing or node.text.startswith("#!") else [node]
                continue
            following = nodes[index + 1] if index + 1 < len(nodes) else None
            trailing = (
                [following] if following and following.kind == "comment" and following.line == node.last_line else []
            )
            above = _directly_above(comments, node)
            settings = len(self._scope.settings)
            try:
                self._require_foreground(node, nodes[index + 1 :], is_top)
                own = self._statement(node, indent, _help(trailing or above) if is_top else None)
            except Uncovered as refusal:
                refusal.line = refusal.line or node.line
                if report_from is not None and index >= report_from and _is_report(nodes[index:]):
                    return [*lines, "", *self._in_bash(nodes[index:], indent, "This reads what the trainer wrote")]
                if not isinstance(refusal, TooLate) or not self._stands_alone(node):
                    raise
                own = self._in_bash([node], indent, "This needs what an earlier step wrote")
            is_setting = len(self._scope.settings) > settings
            kept = [one for one in (*comments, *trailing) if not (is_setting and one in (trailing or above))]
            if lines and previous and (comments or [node])[0].line > previous.last_line + 1 and (own or kept):
                lines.append("")
            lines += [*(indent + _comment(one) for one in kept), *own]
            comments, previous = [], node
            if own and any(line.startswith((f"{indent}raise ", f"{indent}return ")) for line in own):
                break
        return [*lines, *(indent + _comment(one) for one in comments)]

    def _require_foreground(self, node: Node, later: Sequence[Node], is_top: bool) -> None:
        rest = [one.text for one in later if one.kind != "comment"]
        if node.background and not (self._commands.is_launch(node) and (rest[:1] == ["wait"] or (is_top and not rest))):
            raise Uncovered("a job in the background")

    def _stands_alone(self, node: Node) -> bool:
        """Whether it launches nothing, and leaves nothing behind in the shell that a later line could use."""
        inside = list(node.walk())
        if any(self._commands.is_launch(one) or one.background for one in inside) or self._scope.function:
            return False
        if any(one.kind == "simple" and re.match(_OUTLASTS, one.text) for one in inside) or not _is_portable(node.text):
            return False
        assigned = re.findall(r"(?m)(?:^|[\s;(])(?:for +(\w+) +in|(\w+)\+?=)", node.text)
        later = "\n".join(one.text for one in self._nodes if one.kind == "simple" and one.line > node.last_line)
        return not any(re.search(rf"\$\{{?{a or b}\b", later) for a, b in assigned) and not (
            self._scope.loops and assigned
        )

    def _in_bash(self, nodes: Sequence[Node], indent: str, reason: str) -> list[str]:
        text = "\n".join(node.text for node in nodes)
        own = frozenset(re.findall(r"(?m)(?:^\s*|for +)(\w+)(?:=| +in)", text))
        self._scope.seen -= own - self._scope.sure
        stops = self._commands.stops_at_failure
        code, *variables = self._expander.shell_arguments(("\nset -e\n" if stops else "\n") + f"{text}\n", own)
        self._scope.changes.append(text)
        call = Group("script.shell(", [code, *["may_fail=True"] * (not stops), *variables], ")", explode=True)
        return [f"{indent}# {reason}, so it runs in its turn, in bash.", *laid_out(call, indent)]

    def _function(self, node: Node, indent: str) -> list[str]:
        """Only one that reads variables and prints, such as a usage text."""
        scope, name = self._scope, node.words[0]
        inside = [one for one in node.parts[0].walk() if one.kind == "simple"]
        known = "|".join(["echo", "printf", "exit", r"\[\[?", *map(re.escape, scope.functions)])
        if (
            indent != _INDENT
            or name in scope.functions
            or not all(re.match(rf"({known})(\s|$)", one.text) for one in inside)
        ):
            raise Uncovered("a function that does more than print and exit")
        scope.function, scope.functions[name], changes = name, 0, len(scope.changes)
        try:
            body = self._nested(node.parts[0], indent + _INDENT)
        finally:
            scope.function = None
        if len(scope.changes) > changes:
            raise Uncovered("a function that does more than print and exit")
        parameters = ", ".join(f'argument_{number + 1}: str = ""' for number in range(scope.functions[name]))
        return ["", f"{indent}def {scope.name_of(name + '()')}({parameters}) -> None:", *body, ""]

    def _statement(self, node: Node, indent: str, comment: str | None, must_succeed: bool | None = None) -> list[str]:
        if node.kind == "simple":
            lines = self._commands.translate(node, comment, must_succeed)
            if not self._scope.loops and lines[:1] in (["break"], ["continue"]):
                raise Uncovered(f"`{lines[0]}` outside a loop")
            return [text for line in lines for text in laid_out(line, indent)]
        if node.kind == "group":
            return self._block(node.parts, indent)
        if node.kind == "function":
            return self._function(node, indent)
        if node.kind == "subshell":
            # Under `set -e`, a failing exit ends the script from there too.
            is_plain = not any(
                one.kind == "simple" and re.match(rf"\w+\+?=|{_OUTLASTS}", one.text) for one in node.walk()
            )
            if not is_plain or not self._commands.stops_at_failure:
                raise Uncovered("a subshell")
            return self._block(node.parts, indent)
        if node.kind in ("&&", "||"):
            return self._chain(node, indent, comment)
        if node.kind == "if":
            return self._branches(self._clauses(node), indent)
        if node.kind == "case":
            return self._branches(self._cases(node), indent)
        if node.kind in ("for", "while"):
            return self._loop(node, indent)
        raise Uncovered(node.kind)

    def _chain(self, node: Node, indent: str, comment: str | None) -> list[str]:
        left, right = node.parts
        if is_condition(left):
            test = condition(left, self._expander)
            return self._branches(iter([(test if node.kind == "&&" else negated(test), right)]), indent)
        if (
            node.kind == "||"
            and left.kind == "&&"
            and is_condition(left.parts[0])
            and re.match(r"(export +)?\w+=[^`(]*$|echo ", left.parts[1].text)
        ):
            return self._branches(
                iter([(condition(left.parts[0], self._expander), left.parts[1]), (None, right)]), indent
            )
        if node.kind == "&&":
            return [*self._statement(left, indent, comment, True), *self._statement(right, indent, comment)]
        if left.kind == "simple" and right.text in ("true", ":") and not self._commands.is_launch(left):
            return self._statement(left, indent, comment, False)
        if left.kind in ("simple", "&&") and re.search(r"(^|;\s*)exit( +[1-9]\d*)?;?\s*\}?$", right.text):
            return self._statement(left, indent, comment, True)
        raise Uncovered("a command that runs only if another fails")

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
        scope, lines = self._scope, []  # type: ignore[var-annotated]
        before, launched, changes = set(scope.sure), scope.has_launched, list(scope.changes)
        outcomes, any_launched, all_changes = [], launched, list(changes)
        for test, body in branches:
            own = self._nested(body, indent + _INDENT)
            if test is None and not lines:
                return [line.removeprefix(_INDENT) for line in own]
            lines += [f"{indent}else:" if test is None else f"{indent}{'elif' if lines else 'if'} {test}:", *own]
            if not any(line.startswith((f"{indent}{_INDENT}raise ", f"{indent}{_INDENT}return ")) for line in own):
                outcomes.append(scope.sure)
                any_launched, all_changes = (
                    any_launched or scope.has_launched,
                    [*all_changes, *scope.changes[len(changes) :]],
                )
            scope.sure, scope.has_launched, scope.changes = set(before), launched, list(changes)
            if test is None:
                break
        else:
            outcomes.append(before)
        scope.sure = set.intersection(*outcomes) if outcomes else before
        scope.has_launched, scope.changes = any_launched, all_changes
        return lines

    def _nested(self, body: Node, indent: str) -> list[str]:
        own = self._block(body.parts if body.kind == "group" else [body], indent)
        return (
            own if any(line.strip() and not line.lstrip().startswith("#") for line in own) else [*own, f"{indent}pass"]
        )

    def _loop(self, node: Node, indent: str) -> list[str]:
        scope, body = self._scope, node.parts[-1]
        before = set(scope.sure)
        if node.kind == "for":
            head = self._for_head(node, indent)
        elif re.search(r"\$\{?[#1]", node.parts[0].text) and re.search(r"\bshift\b", body.text):
            head = [f"{indent}while {condition(node.parts[0], self._expander)}:"]
        else:
            raise Uncovered("a while loop, other than over the arguments")
        # A later round comes after this one's steps.
        scope.has_launched |= any(map(self._commands.is_launch, body.walk()))
        self._scope.loops += 1
        lines = [*head, *self._nested(body, indent + _INDENT)]
        self._scope.loops, scope.sure = self._scope.loops - 1, before
        return lines

    def _for_head(self, node: Node, indent: str) -> list[str]:
        variable, head = node.words[0], node.words[1].strip().rstrip(";").strip()
        words = [word.text for word in tokens(head) if word.text != ";"][1:] if head else ['"$@"']
        counted = re.fullmatch(r"\(\(\s*(\w+)\s*=([^;]+);\s*\$?\1\s*(<=?)([^;]+);\s*(?:\1\+\+|\+\+\1)\s*\)\)", head)
        inner = pieces(words[0]) if len(words) == 1 and variable else []
        sequence = (
            re.fullmatch(r"seq +(\S+) +(\S+)", inner[0].text)
            if len(inner) == 1 and inner[0].kind == "command"
            else None
        )
        bounds = sequence or (re.fullmatch(r"\{([1-9]\d*|0)\.\.([1-9]\d*)\}", words[0]) if inner else None)
        if counted and not re.search(rf"\b{counted[1]}(\+?=|\+\+)", node.parts[0].text):
            variable, limits = counted[1], (counted[2], counted[4] + (" + 1" if counted[3] == "<=" else ""))
        elif bounds and (sequence or int(bounds[1]) <= int(bounds[2])):
            limits = (bounds[1], f"{bounds[2]} + 1")
        elif not variable:
            raise Uncovered("a C-style loop that does not count up by one")
        if counted or (bounds and (sequence or int(bounds[1]) <= int(bounds[2]))):
            first, last = map(self._expander.arithmetic, limits)
            value, source = Value("", "int", first.is_plain), Group("range(", [first.code, last.code], ")")
        else:
            items = items_of(words, self._expander)
            is_plain = all(
                i.value.is_plain or i.value.type == "int" or i.value.code.startswith("split(") for i in items
            )
            value, source = Value("", "str", is_plain), Group("[", members(items, as_texts=True), "]")
            if len(items) == 1 and items[0].is_many:
                source = Group(items[0].value.code, [], "")
        facts = self._scope.facts
        for names in (facts.assigned, facts.reassigned, self._scope.seen, self._scope.sure):
            names.add(variable)
        if variable in facts.exported or variable in facts.inherited:
            raise Uncovered(f"the loop's variable {variable}, which is also used outside it")
        if self._scope.note_value(variable, value) != value.type:
            source = Group("map(str, ", [flat(source)], ")")
        name = self._scope.name_of(variable) if variable in facts.read else "_"
        return laid_out(source._replace(opener=f"for {name} in {source.opener}"), indent, ":")


def _is_portable(text: str) -> bool:
    return not re.search(r"\$\{?[!$]|PIPESTATUS", text) and mask_text(text) == text


def _is_report(nodes: Sequence[Node]) -> bool:
    inside = [inner for node in nodes for inner in node.walk()]
    structure = ("comment", "if", "group", "&&", "||", "for")
    is_plain = (one.kind in structure or (one.kind == "simple" and re.match(_REPORTS, one.text)) for one in inside)
    return (
        all(is_plain)
        and not any(one.background for one in inside)
        and _is_portable("\n".join(one.text for one in nodes))
    )


def _directly_above(comments: Sequence[Node], node: Node) -> list[Node]:
    """But for a setting that is commented out."""
    above: list[Node] = []
    for comment in reversed(comments):
        if comment.line != node.line - len(above) - 1 or re.match(r"#\s*(export |SBATCH|\w+=)", comment.text):
            break
        above.insert(0, comment)
    return above


def _help(comments: Sequence[Node]) -> str:
    return " ".join(filter(None, (_comment(one).strip("#=-* ") for one in comments)))


def _comment(node: Node) -> str:
    """It must not speak to a linter, nor keep a secret."""
    text = re.sub(r"(?i)^(type|noqa|ruff|mypy|fmt|pylint)\b:?", r"(\1)", mask_text(node.text.lstrip("#").strip()))
    return f"# {text if text.isprintable() else string(text)[1:-1]}".rstrip()
