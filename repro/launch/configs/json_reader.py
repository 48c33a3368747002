"""JSON as entries."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from repro.launch.configs.document import TOO_DEEP, Document, KeyPath, OverLimit, Problem, repeated_key
from repro.launch.configs.tree import Number, flattened

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?')


class _Pairs(list[tuple[str, Any]]):
    """An object with its repeated keys."""


def read_json(text: str) -> Document:
    try:
        root = json.loads(text, object_pairs_hook=_Pairs, parse_float=Number, parse_int=Number, parse_constant=Number)
        lines = _KeyLines(text)
        tree = lines.as_dicts(root, ())
    except json.JSONDecodeError as error:
        # Hjson and JSON5 take comments, and a comma before a closing bracket. An empty file may be filled later.
        is_dialect = bool(re.search(r"(?m)(^|\s)(//|/\*|#)|,\s*[}\]]|\{%|\{\{|\A\s*\Z", text))
        problem = Problem("config-syntax", error.lineno, f"broken JSON: {error.msg}", may_be_meant=is_dialect)
        return Document(text, None, (problem,))
    except RecursionError:
        raise OverLimit(TOO_DEEP) from None
    entries = tuple(flattened(tree, lines.of_path)) if isinstance(tree, dict) else None
    return Document(text, entries, tuple(lines.problems))


class _KeyLines:
    """json gives no places, but its keys come in the order of the text."""

    def __init__(self, text: str) -> None:
        self._lines = _lines_of_keys(text)
        self.of_path: dict[KeyPath, int] = {}
        self.problems: list[Problem] = []

    def as_dicts(self, node: Any, path: KeyPath) -> Any:
        if not isinstance(node, _Pairs):
            return [self.as_dicts(one, (*path, n)) for n, one in enumerate(node)] if isinstance(node, list) else node
        mapping = {}
        for name, value in node:
            line, own = next(self._lines), (*path, name)
            if name in mapping:
                self.problems.append(repeated_key(own, line, self.of_path[own]))
            self.of_path[own] = line
            mapping[name] = self.as_dicts(value, own)
        return mapping


def _lines_of_keys(text: str) -> Iterator[int]:
    line, position = 1, 0
    for match in _STRING.finditer(text):
        if match[1]:
            line, position = line + text.count("\n", position, match.start()), match.start()
            yield line


def json_with(text: str, values: Mapping[KeyPath, object]) -> str:
    root = json.loads(text)
    for path, value in values.items():
        node = root
        for step in path[:-1]:
            node = node[step]
        node[path[-1]] = value
    return json.dumps(root, indent=2) + "\n"
