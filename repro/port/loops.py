"""A loop's first line."""

from __future__ import annotations

import re

from repro.port.arguments import items_of
from repro.port.conditions import condition, negated
from repro.port.declarations import Declarations, has_flag
from repro.port.expansions import Expander
from repro.port.python_text import INDENT, Group, Value, as_text, as_word, flat, laid_out, string
from repro.port.script_flags import GETOPTS
from repro.port.syntax import Node, Uncovered
from repro.port.tables import members
from repro.port.words import commands_in, pieces, programs_in, tokens


def while_head(node: Node, indent: str, expander: Expander) -> list[str]:
    test = condition(node.parts[0], expander)
    # One that waits for the world would never end in a dry run.
    is_endless = test in ("True", "False") and not _only_reads_arguments(node.parts[1])
    if is_endless or re.search(r"script\.(?!argument)", test):
        raise Uncovered("a loop that waits, or tries again")
    return [f"{indent}while {test if node.kind == 'while' else negated(test)}:"]


def _only_reads_arguments(body: Node) -> bool:
    first, *rest = [part for part in body.parts if part.kind != "comment"]
    is_over_arguments = first.kind == "case" and re.fullmatch(r"\"?\$(1|\{1(:?-)?\})\"?", first.words[0])
    has_end = {"shift", "break"} <= set(programs_in(body.text))
    return bool(is_over_arguments) and has_end and all(part.text == "shift" for part in rest)


def _getopts_call(node: Node) -> re.Match[str] | None:
    return re.fullmatch(GETOPTS, node.parts[0].text) if node.kind == "while" else None


def getopts_variables(node: Node) -> list[str]:
    return [call["variable"], "OPTARG"] if (call := _getopts_call(node)) else []


def getopts_head(node: Node, indent: str, expander: Expander) -> list[str]:
    """Nothing for any other `while`."""
    if not node.parts[0].text.startswith("getopts "):
        return []
    scope, call = expander.scope, _getopts_call(node)
    # Bash keeps its place from one loop to the next, and in arguments that change meanwhile.
    is_first = not (scope.has_getopts or scope.function or scope.loops or scope.subshell or scope.exports_all)
    if not call or not is_first or {"shift", "set", "eval"} & set(programs_in(node.parts[1].text)):
        raise Uncovered("`getopts` in this form")
    scope.has_getopts = scope.reads_arguments = True
    variables = getopts_variables(node)
    for variable in variables:
        scope.facts.reassigned.add(variable)
        scope.note_assignment(variable)
        scope.note_value(variable, Value("", "str"))
    names = ", ".join(scope.name_of(variable) if scope.is_read(variable) else "_" for variable in variables)
    return [f"{indent}for {names} in script.getopts({string(call['letters'])}):"]


def for_head(node: Node, indent: str, expander: Expander) -> list[str]:
    scope, facts = expander.scope, expander.scope.facts
    variable, value, source = _counted(node, expander) or _listed(node, expander)
    facts.reassigned.add(variable)
    scope.note_assignment(variable)
    if scope.note_value(variable, value) != value.type:
        source = Group("map(str, ", [flat(source)], ")")
    export = (
        [f"{indent}{INDENT}script.assign({string(variable)}, {as_word(scope.read(variable))})"]
        if variable in facts.exported
        else []
    )
    name = scope.name_of(variable) if scope.is_read(variable) else "_"
    return [*laid_out(source._replace(opener=f"for {name} in {source.opener}"), indent, ":"), *export]


def lines_head(node: Node, indent: str, expander: Expander) -> list[str]:
    """For `while read ...; done < FILE`."""
    commands = [one for one in commands_in(node.parts[0].text) if one.words]
    if len(commands) != 1 or set(programs_in(node.parts[1].text)) & {"read", "ssh"}:
        raise Uncovered("`read` in this form")
    expander.scope.look_at_results()
    line, path = expander.scope.name_of(f"line {node.line}"), as_text(expander.value(node.words[1])).code
    fields = Declarations(expander).read_fields(commands[0], line)
    head = (
        f"{indent}for {line if fields else '_'} in script.lines"
        f"({path}{'' if has_flag(commands[0], 'r') else ', raw=False'}):"
    )
    return [head, *(text for one in fields for text in laid_out(one, indent + INDENT))]


def _words(node: Node) -> list[str]:
    head = node.words[1].strip().rstrip(";").strip()
    return [word.text for word in tokens(head) if word.text != ";"][1:] if head else ['"$@"']


def _counted(node: Node, expander: Expander) -> tuple[str, Value, Group] | None:
    variable, words = node.words[0], _words(node)
    inner = pieces(words[0]) if len(words) == 1 else []
    if not variable:
        head = node.words[1].strip().rstrip(";").strip()
        counted = re.fullmatch(r"\(\(\s*(\w+)\s*=([^;]+);\s*\$?\1\s*(<=?)([^;]+);\s*(?:\1\+\+|\+\+\1)\s*\)\)", head)
        if not counted or re.search(rf"\b{counted[1]}(\+?=|\+\+)", node.parts[0].text):
            raise Uncovered("a C-style loop that does not count up by one")
        variable, limits = counted[1], (counted[2], counted[4] + (" + 1" if counted[3] == "<=" else ""))
    elif (
        len(inner) == 1 and inner[0].kind == "command" and (bounds := re.fullmatch(r"seq +(\S+) +(\S+)", inner[0].text))
    ) or (
        inner
        and (bounds := re.fullmatch(r"\{([1-9]\d*|0)\.\.([1-9]\d*)\}", words[0]))
        and int(bounds[1]) <= int(bounds[2])
    ):
        limits = (bounds[1], f"{bounds[2]} + 1")
    else:
        return None
    first, last = map(expander.arithmetic, limits)
    return variable, Value("", "int", first.is_plain), Group("range(", [first.code, last.code], ")")


def _listed(node: Node, expander: Expander) -> tuple[str, Value, Group]:
    items = items_of(_words(node), expander)
    is_plain = all(i.value.is_plain or i.value.type == "int" or i.value.code.startswith("split(") for i in items)
    is_one_list = len(items) == 1 and items[0].is_many
    # A copy, as the body may add to it.
    is_changed = is_one_list and re.search(rf"(?i)\b{re.escape(items[0].value.code)}\+=", node.parts[0].text)
    source = (
        Group(items[0].value.code, [], "")
        if is_one_list and not is_changed
        else Group("[", members(items, as_texts=True), "]")
    )
    return node.words[0], Value("", "str", is_plain), source
