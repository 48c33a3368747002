"""Python expressions with their types, and laying them out."""

from __future__ import annotations

import ast
import builtins
import keyword
import re
from collections.abc import Sequence
from typing import NamedTuple

from repro import api

WIDTH = 100
INDENT = "    "
_TAKEN = {
    *dir(builtins),
    *api.__all__,
    "script",
    "options",
    "context",
    "plan",
    "dataclass",
    "arguments",
    "l",
    "o",
    "i_",
}


class Value(NamedTuple):
    code: str
    # str, int, bool (True or False), switch (true or false) or list.
    type: str = "str"
    # It is one word as it stands: not empty, and with no space. For a number: it is not negative.
    is_plain: bool = False
    # Its text, where it is a constant.
    text: str | None = None


class Group(NamedTuple):
    """Brackets and their members, which go on one line if they fit."""

    opener: str
    members: Sequence[str | Group]
    closer: str
    explode: bool = False


def string(text: str) -> str:
    escaped = repr(text + "'\"")[1:-4].replace("\\'", "'")
    return f"'{escaped}'" if '"' in text and "'" not in text else '"' + escaped.replace('"', '\\"') + '"'


def long_string(text: str) -> str:
    """Shell text as it was written."""
    if "\\" not in text and "\n" not in text and not ('"' in text and "'" in text):
        return string(text)
    is_safe = '"""' not in text and not text.endswith("\\") and text.replace("\n", "").replace("\t", "").isprintable()
    padding = " " if text.endswith('"') else ""
    return ("r" if "\\" in text else "") + f'"""{text}{padding}"""' if is_safe else string(text)


def constant(text: str) -> Value:
    return Value(string(text), "str", bool(re.fullmatch(r"[^ \t\n]+", text)), text)


def as_text(value: Value) -> Value:
    if value.type == "str":
        return value
    code = {"switch": "lower({})", "list": '" ".join({})'}.get(value.type, "str({})").format(value.code)
    return constant(value.text) if value.text is not None else Value(code, "str", value.type != "list")


def as_word(value: Value) -> str:
    """For a place that turns a number into text by itself."""
    return value.code if value.type == "int" else as_text(value).code


def operand(code: str) -> str:
    """In brackets, unless it binds tightly already."""
    bare = re.sub(r"\"(\\.|[^\"\\])*\"|'(\\.|[^'\\])*'", "s", code)
    while (shorter := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", bare)) != bare:
        bare = shorter
    return f"({code})" if " " in bare or bare.startswith("-") else code


def joined(values: Sequence[Value]) -> Value:
    """One after another, as an f-string where Python 3.10 allows one."""
    values = [value for value in values if value.text != ""]
    if len(values) == 1:
        return values[0]
    if all(value.text is not None for value in values):
        return constant("".join(value.text or "" for value in values))
    runs: list[str] = []
    body = ""
    for value in values:
        code = value.code if value.type in ("int", "bool") else as_text(value).code
        if value.text is not None:
            body += string(value.text + "'")[1:-2].replace("{", "{{").replace("}", "}}")
        elif not re.search(r"['\\#\n{}]|f\"|\"\"\"", code):
            body += "{" + code.replace('"', "'") + "}"
        else:
            runs, body = [*runs, *_f_string(body), operand(as_text(value).code)], ""
    is_plain = all(value.is_plain or value.type not in ("str", "list") for value in values)
    return Value(" + ".join([*runs, *_f_string(body)]), "str", is_plain)


def _f_string(body: str) -> list[str]:
    has_field = "{" in body.replace("{{", "")
    return [f'f"{body}"' if has_field else '"' + body.replace("{{", "{").replace("}}", "}") + '"'] if body else []


def flat(member: str | Group) -> str:
    return member if isinstance(member, str) else member.opener + ", ".join(map(flat, member.members)) + member.closer


def laid_out(member: str | Group, indent: str, ending: str = "") -> list[str]:
    line = indent + flat(member) + ending
    if isinstance(member, str) and len(line) > WIDTH:
        member = _as_call(member)
    if isinstance(member, str) or not member.members or (len(line) <= WIDTH and not _explodes(member)):
        return [line]
    is_only_argument = len(member.members) == 1 and member.closer == ")" and "import" not in member.opener
    inner = [line for one in member.members for line in laid_out(one, indent + INDENT, "" if is_only_argument else ",")]
    return [indent + member.opener, *inner, indent + member.closer + ending]


def _as_call(code: str) -> str | Group:
    """Where it is a query to the shell, or assigns one."""
    if not (match := re.fullmatch(r"(?s)(\w+ = )?(script\.(?:output|evaluate)\(.*\))", code)):
        return code
    call = ast.parse(match[2], mode="eval").body
    if not isinstance(call, ast.Call) or not isinstance(getattr(call.func, "value", None), ast.Name):
        return code
    parts = [ast.get_source_segment(match[2], part) or "" for part in (call.func, *call.args, *call.keywords)]
    return Group(f"{match[1] or ''}{parts[0]}(", parts[1:], ")")


def _explodes(member: str | Group) -> bool:
    return not isinstance(member, str) and (member.explode or any(map(_explodes, member.members)))


def identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", name.removesuffix("()"), flags=re.ASCII).lower().lstrip("_") or "value"
    plain = f"n{plain}" if plain[0].isdigit() else plain
    return f"{plain}_" if keyword.iskeyword(plain) or plain in _TAKEN else plain
