"""Reading a config by its ending, and writing one with other values."""

from __future__ import annotations

import codecs
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from repro.launch.configs.document import (
    SIZE_LIMIT_BYTES,
    TOO_LARGE,
    Document,
    KeyPath,
    OverLimit,
    Problem,
    is_written_as,
)

YAML_ENDINGS = (".yaml", ".yml")
PARSED_ENDINGS = (*YAML_ENDINGS, ".json", ".toml")
TEXT_ENDINGS = (".ini", ".cfg", ".conf", ".gin", ".jsonnet", ".env")
_HASHED_BYTES = 64 << 20
_MOST_OF_A_KIND = 50
_FIXES = (
    ("\xa0", "write a plain space in place of the non-breaking one"),
    ("[\u201c\u201d]", "write plain quotes in place of the curly ones"),
    ("(?m)^```", "delete the lines of the Markdown fence"),
    (r"\r(?!\n|\Z)", "save it with LF line ends"),
)
_JSON_FIXES = (
    (r",\s*[}\]]", "delete the comma before the closing bracket"),
    (r"(?m)(^|\s)(//|/\*|#)", "delete the comment, since JSON has none"),
    (r"\A\s*\Z", "fill the file, which is empty"),
)


def ending_of(path: str) -> str:
    name = os.path.basename(path).lower()
    return name[name.rfind(".") :] if "." in name else ""


class Files:
    """The disk, beneath the files that a trace's sandbox had."""

    def __init__(self, traced: Mapping[str, bytes] | None = None) -> None:
        self._traced = traced or {}

    def has(self, path: str) -> bool:
        return path in self._traced or os.path.isfile(path)

    def is_small(self, path: str) -> bool:
        return path in self._traced or os.path.getsize(path) <= SIZE_LIMIT_BYTES

    def document(self, path: str) -> Document | None:
        """None where it cannot be read."""
        if path in self._traced:
            return _parsed(self._traced[path], ending_of(path))
        try:
            with open(path, "rb") as file:
                return (
                    _parsed(file.read(), ending_of(path)) if self.is_small(path) else _digest(file.read(_HASHED_BYTES))
                )
        except OSError:
            return None


def _digest(content: bytes) -> Document:
    import hashlib

    return Document(f"{TOO_LARGE}, with the SHA-256 {hashlib.sha256(content).hexdigest()}\n", limit=TOO_LARGE)


@lru_cache(maxsize=128)
def _parsed(content: bytes, ending: str) -> Document:
    text = content.decode("utf-8-sig", "backslashreplace")
    if ending not in PARSED_ENDINGS:
        return Document(text)
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        return Document(text, None, (Problem("config-syntax", line, "the file is not UTF-8", "save it as UTF-8"),))
    try:
        document = _read(text, ending)
    except OverLimit as limit:
        return Document(text, limit=str(limit))
    problems = (_with_likely_fix(one, text, ending) for one in document.problems)
    document = document._replace(problems=tuple(_first_of_each_kind(problems)))
    if content.startswith(codecs.BOM_UTF8) and ending not in YAML_ENDINGS:
        message = f"the file starts with a byte order mark, which Python's {ending[1:].upper()} reader refuses"
        mark = Problem("config-syntax", 1, message, "save it as UTF-8 without BOM", may_be_meant=True)
        return document._replace(problems=(mark, *document.problems))
    return document


def _first_of_each_kind(problems: Iterable[Problem]) -> Iterator[Problem]:
    counts: Counter[str] = Counter()
    for problem in problems:
        counts[problem.code] += 1
        if counts[problem.code] <= _MOST_OF_A_KIND:
            yield problem


def _with_likely_fix(problem: Problem, text: str, ending: str) -> Problem:
    """A parser says what it expected, and not what an editor or a web page has left in the file."""
    if problem.code != "config-syntax" or problem.fix:
        return problem
    # From Python 3.13 on, a trailing comma is reported on its own line, and its bracket may be on the next.
    last = problem.line + (ending == ".json")
    nearby = "\n".join(text.split("\n")[max(0, problem.line - 2) : last])
    fixes = (*_FIXES, *(_JSON_FIXES if ending == ".json" else ()))
    return problem._replace(fix=next((fix for pattern, fix in fixes if re.search(pattern, nearby)), None))


def _read(text: str, ending: str) -> Document:
    """Each parser is imported when it is needed, since most launches name no config."""
    if ending == ".json":
        from repro.launch.configs.json_reader import read_json

        return read_json(text)
    if ending == ".toml":
        from repro.launch.configs.toml_reader import read_toml

        return read_toml(text)
    from repro.launch.configs.yaml_reader import read_yaml

    return read_yaml(text)


def text_with(path: str, text: str, values: Mapping[KeyPath, object]) -> str | None:
    """The config's text with these values in place of its own; None where that fails."""
    from repro.launch.configs import json_reader, toml_reader, yaml_reader

    ending = ending_of(path)
    write = {".json": json_reader.json_with, ".toml": toml_reader.toml_with}.get(ending, yaml_reader.yaml_with)
    changed = write(text, values)
    found = {entry.path: entry.values for entry in _read(changed, ending).entries or ()}
    return changed if all(is_written_as(value, found.get(key)) for key, value in values.items()) else None
