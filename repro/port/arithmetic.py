"""Bash's arithmetic as a Python expression."""

from __future__ import annotations

import ast
import re

from repro.port.python_text import Value, as_text, operand
from repro.port.syntax import Uncovered

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "//", ast.Mod: "%", ast.Pow: "**"}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


def computed(formula: str, operands: list[Value], is_condition: bool) -> Value:
    """In `formula`, v0, v1 and so on stand for the operands."""
    if choice := re.fullmatch(r"([^?:]*)\?([^?:]*):([^?:]*)", formula):
        formula = "({1}) if ({0}) else ({2})".format(*choice.groups())
    try:
        tree = ast.parse(formula.replace("&&", " and ").replace("||", " or ").strip(), mode="eval").body
    except (SyntaxError, RecursionError, ValueError):
        raise Uncovered("this form of arithmetic") from None
    return _sum(tree, operands, is_condition)[0]


def as_number(value: Value) -> Value:
    if value.text is not None and re.fullmatch(r"0|-?[1-9][0-9]*", value.text):
        return Value(value.text, "int", value.text[0] != "-", value.text)
    return value if value.type == "int" else Value(f"number({as_text(value).code})", "int")


def _sum(node: ast.expr, operands: list[Value], is_condition: bool = False) -> tuple[Value, int]:
    """And how tightly it binds."""
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return Value(str(node.value), "int", True), 9
    if isinstance(node, ast.Name):
        value = as_number(operands[int(node.id[1:])])
        return value._replace(code=operand(value.code), text=None), 9
    if (
        isinstance(node, ast.UnaryOp)
        and isinstance(node.op, ast.USub)
        and not isinstance(node.operand, ast.BinOp | ast.UnaryOp)
    ):
        return Value(f"-{_sum(node.operand, operands)[0].code}", "int"), 3
    if isinstance(node, ast.IfExp):
        then, otherwise = (_sum(side, operands)[0] for side in (node.body, node.orelse))
        code = f"({then.code} if {_sum(node.test, operands, True)[0].code} else {otherwise.code})"
        return Value(code, "int", then.is_plain and otherwise.is_plain), 9
    if not is_condition and isinstance(node, ast.Compare):
        return Value(f"int({_sum(node, operands, True)[0].code})", "int", True), 9
    if is_condition and isinstance(node, ast.BoolOp):
        sides = (
            f"({side.code})" if rank < 0 else side.code for side, rank in (_sum(v, operands, True) for v in node.values)
        )
        return Value(f" {'and' if isinstance(node.op, ast.And) else 'or'} ".join(sides), "bool"), -1
    if is_condition and isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _COMPARISONS:
        left, right = (_sum(side, operands)[0].code for side in (node.left, node.comparators[0]))
        return Value(f"{left} {_COMPARISONS[type(node.ops[0])]} {right}", "bool"), 0
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        raise Uncovered("arithmetic beyond + - * / % and **")
    symbol = _OPERATORS[type(node.op)]
    (a, a_rank), (b, b_rank), rank = (
        _sum(node.left, operands),
        _sum(node.right, operands),
        {"+": 1, "-": 1, "**": 4}.get(symbol, 2),
    )
    is_natural = a.is_plain and b.is_plain
    if symbol == "**" and not b.is_plain:
        raise Uncovered("a power that may be negative")
    if symbol in ("//", "%") and not is_natural:
        return Value(f"{'divide' if symbol == '//' else 'remainder'}({a.code}, {b.code})", "int"), 9
    first = f"({a.code})" if a_rank < rank + (symbol == "**") else a.code
    return Value(
        f"{first} {symbol} {f'({b.code})' if b_rank <= rank else b.code}", "int", is_natural and symbol != "-"
    ), rank
