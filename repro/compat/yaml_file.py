"""Reading a YAML config as a trainer would, with errors that name the file, the line and the cause."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from repro.errors import ReproError

SIZE_LIMIT_BYTES = 1 << 20
DEPTH_LIMIT = 50
ALIAS_LIMIT = 16
TRUE_WORDS, FALSE_WORDS = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "")


def load_mapping(content: bytes, path: Path) -> dict[Any, Any]:
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    text = _decode(content, path)
    try:
        _check_shape(yaml.parse(text, loader), path)
        document = yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        # The parser's own text quotes the line, which may hold a password.
        mark = error.problem_mark or error.context_mark
        start = error.context_mark
        context = f" ({error.context}, from line {start.line + 1})" if error.context and start else ""
        line = mark.line + 1 if mark else 1
        tabs = "; indent with spaces, not tabs" if "\t" in "".join(text.split("\n")[line - 1 : line]) else ""
        raise ReproError(f"{path}:{line}: broken YAML: {error.problem}{context}{tabs}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise ReproError(f"{path}:{line}: broken YAML: it holds a control character; remove it") from None
    except (ValueError, KeyError, AttributeError) as error:
        raise ReproError(f"{path}: broken YAML: a date or a tagged value is invalid ({error}); quote it") from None
    if not isinstance(document, dict):
        raise ReproError(
            f"{path}:1: expected `key: value` lines, but found {'nothing' if document is None else 'none'}"
        )
    return document


def as_switch(value: object, key: str, path: Path) -> bool:
    """True or False, in any letter case and with or without quotes."""
    text = "" if value is None else str(value).strip().lower()
    if text not in TRUE_WORDS + FALSE_WORDS:
        raise ReproError(f"{path}: {key} must be True or False, not {text[:40]!r}")
    return text in TRUE_WORDS


def _decode(content: bytes, path: Path) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise ReproError(f"{path}:{line}: this is not UTF-8, which the trainer needs; save it as UTF-8") from None


def _check_shape(events: Any, path: Path) -> None:
    """Deep nesting overflows libyaml's stack, and aliases within anchored blocks multiply."""
    import yaml

    anchored: list[bool] = []
    nested_aliases = 0
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            anchored.append(event.anchor is not None)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchored.pop()
        elif isinstance(event, yaml.AliasEvent):
            nested_aliases += any(anchored)
        if len(anchored) > DEPTH_LIMIT or nested_aliases > ALIAS_LIMIT:
            limit = f"{DEPTH_LIMIT} levels of nesting, or {ALIAS_LIMIT} aliases inside anchored blocks"
            raise ReproError(f"{path}:{event.start_mark.line + 1}: over the limit of {limit}; flatten the file")
