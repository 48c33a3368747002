"""TOML as entries."""

from __future__ import annotations

import json
import re
import sys
from collections import Counter
from collections.abc import Mapping
from itertools import islice

from repro.launch.configs.document import DEPTH_LIMIT, TOO_DEEP, Document, KeyPath, OverLimit, Problem, is_written_as
from repro.launch.configs.tree import Number, flattened

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PART = r"""[\w-]+|"[^"\n]*"|'[^'\n]*'"""
_DOTTED = rf"(?:{_PART})(?:[ \t]*\.[ \t]*(?:{_PART}))*"
_STATEMENT = re.compile(rf"[ \t]*(?:(?P<opener>\[\[?)[ \t]*(?P<table>{_DOTTED})[ \t]*\]|(?P<key>{_DOTTED})[ \t]*=)")
_STRING = re.compile(r'''"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:[^"\\\n]|\\.)*"|'[^'\n]*\'''')
# The look-ahead finds also a value inside a list.
_VALUE = re.compile(rf"[=,\[]\s*(?=({_STRING.pattern}|\[[^][]*\]|[\w.+:-]+))")
_MOST_TRIED = 200


def read_toml(text: str) -> Document:
    # tomllib's time and memory grow with the square of a dotted key's length.
    if re.search(rf"(?m)^[ \t\[]*(?:(?:{_PART})[ \t]*\.[ \t]*){{{DEPTH_LIMIT + 1}}}", text):
        raise OverLimit(TOO_DEEP)
    try:
        tree = tomllib.loads(text, parse_float=lambda written: Number(written.replace("_", "")))
    except tomllib.TOMLDecodeError as error:
        return Document(text, None, (_problem(str(error), text),))
    except RecursionError:
        raise OverLimit(TOO_DEEP) from None
    except ValueError:
        raise OverLimit("past Python's limit on the digits of a number") from None
    return Document(text, tuple(flattened(tree, dict(_key_lines(text)))))


def _problem(said: str, text: str) -> Problem:
    # Before Python 3.14, the error has its place only in its text.
    cause, _, place = said.rpartition(" (at ")
    number = re.search(r"line ([0-9]+)", place)
    line = int(number[1]) if number else text.rstrip().count("\n") + 1
    lines = _key_lines(text)
    first = next((a for path, b in lines if b == line for other, a in lines if other == path and a < b), None)
    if first:
        return Problem("config-duplicate-key", line, f"the key of line {first} is set again, which TOML forbids")
    return Problem("config-syntax", line, f"broken TOML: {cause or said}", may_be_meant="{{" in text or "{%" in text)


def _key_lines(text: str) -> list[tuple[KeyPath, int]]:
    """tomllib gives no places."""
    lines: list[tuple[KeyPath, int]] = []
    table: KeyPath = ()
    counts: Counter[KeyPath] = Counter()
    for number, line in enumerate(text.split("\n"), 1):
        if not (statement := _STATEMENT.match(line)):
            continue
        parts = tuple(part.strip("'\"") for part in re.findall(_PART, statement["table"] or statement["key"]))
        if statement["opener"] == "[[":
            table = (*parts, counts[parts])
            counts[parts] += 1
        elif statement["opener"]:
            table = parts
        lines.append((table if statement["opener"] else (*table, *parts), number))
    return lines


def toml_with(text: str, values: Mapping[KeyPath, object]) -> str:
    """tomllib cannot write, so each value from the key's line on is tried, until that key alone has changed."""
    for path, value in values.items():
        before = {entry.path: entry for entry in read_toml(text).entries or ()}
        start = sum(len(earlier) + 1 for earlier in text.split("\n")[: before[path].line - 1])
        written = json.dumps(value, ensure_ascii=False)
        for old in islice(_VALUE.finditer(text, start), _MOST_TRIED):
            changed = text[: old.start(1)] + written + text[old.end(1) :]
            after = {entry.path: entry.values for entry in read_toml(changed).entries or ()}
            others = {key: entry.values for key, entry in before.items() if key != path}
            if is_written_as(value, after.pop(path, None)) and after == others:
                text = changed
                break
    return text
