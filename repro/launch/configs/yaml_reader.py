"""YAML as entries. It is composed and never constructed, so a custom tag is only text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import yaml

from repro.launch.configs.document import (
    DEPTH_LIMIT,
    TOO_DEEP,
    Budget,
    Document,
    Entry,
    KeyPath,
    OverLimit,
    Problem,
    Scalar,
    list_entry,
    repeated_key,
    scalar_entry,
    text_scalar,
    typed_scalar,
)

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {f"{_TAG}{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map", "timestamp", "value")}
# PyYAML's floats need a point, and a sign in the exponent.
_NUMBER_AS_TEXT = re.compile(r"([-+]?(?:[0-9]{1,9}\.?[0-9]{0,20}|\.[0-9]{1,20}))[eE]([-+]?)([0-9]{1,2})")


def read_yaml(text: str) -> Document:
    try:
        documents = _composed(text)
    except yaml.YAMLError as error:
        return Document(text, None, (_syntax_problem(error, text),))
    walk = _Walk()
    for number, root in enumerate(documents):
        if not isinstance(root, yaml.ScalarNode) or root.value:
            walk.visit(root, (number,) if number else (), root.start_mark.line + 1)
    is_text = any(not entry.path and entry.shown != "{}" for entry in walk.entries)
    entries = tuple(entry for entry in walk.entries if entry.path)
    return Document(text, None if is_text else entries, tuple(walk.problems.values()))


def _composed(text: str) -> list[yaml.Node]:
    # libyaml is ten times as fast, and takes tabs that the trainer's `safe_load` refuses.
    loader = yaml.SafeLoader if "\t" in text else getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    depth = 0
    # Deep nesting would overflow libyaml's stack.
    for event in yaml.parse(text, loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > DEPTH_LIMIT:
            raise OverLimit(TOO_DEEP)
    return list(yaml.compose_all(text, loader))


def _syntax_problem(error: yaml.YAMLError, text: str) -> Problem:
    """In our own words, since the parser's quote the line, which may hold a password."""
    lines = text.rstrip().split("\n")
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark or error.context_mark):
        line, cause = min(mark.line + 1, len(lines)), str(error.problem)
        if error.context and error.context_mark:
            cause = f"{error.context} on line {error.context_mark.line + 1}: {cause}"
    else:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]", text)
        line, cause = text.count("\n", 0, control.start() if control else 0) + 1, "it holds a control character"
    fix = "write spaces in place of the tab" if "\t" in lines[line - 1] else None
    is_template = bool(re.search(r"\{%|\{\{|<%", text))
    return Problem("config-syntax", line, f"broken YAML: {cause}", fix, may_be_meant=is_template)


class _Walk:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        # By place, since an alias leads to one node again.
        self.problems: dict[tuple[str, int], Problem] = {}
        self._budget = Budget()

    def visit(self, node: yaml.Node, path: KeyPath, line: int) -> None:
        self._budget.spend(len(path))
        self._budget.spend_on_text(path, ())
        if isinstance(node, yaml.ScalarNode):
            self.entries.append(scalar_entry(path, self._scalar(node, path), line))
            return
        if node.tag not in _PLAIN_TAGS:
            self.entries.append(Entry((*path, "!"), (), _short(node.tag), line))
        if isinstance(node, yaml.MappingNode):
            pairs = self._pairs(node, path, len(path))
            self.entries += [] if pairs else [Entry(path, (), "{}", line)]
            for name, (key, value) in pairs.items():
                self.visit(value, (*path, name), key.start_mark.line + 1)
        elif all(isinstance(member, yaml.ScalarNode) for member in node.value):
            self._budget.spend(len(path), len(node.value))
            self.entries.append(list_entry(path, [self._scalar(member, path) for member in node.value], line))
        else:
            for number, member in enumerate(node.value):
                self.visit(member, (*path, number), member.start_mark.line + 1)

    def _pairs(self, node: yaml.Node, path: KeyPath, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own keys win over those of `<<`, and an earlier merged mapping over a later one."""
        self._budget.spend(depth, len(node.value))
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else f"(the key on line {key.start_mark.line + 1})"
            if key.tag == f"{_TAG}merge":
                for source in reversed(list(_merged_mappings(value))):
                    merged |= self._pairs(source, path, depth + 1)
                continue
            if name in own:
                problem = repeated_key((*path, name), key.start_mark.line + 1, own[name][0].start_mark.line + 1)
                self.problems.setdefault((problem.code, key.start_mark.index), problem)
            own[name] = key, value
        return merged | own

    def _scalar(self, node: yaml.ScalarNode, path: KeyPath) -> Scalar:
        kind, text = node.tag.removeprefix(_TAG), node.value
        self._budget.spend_on_text((), [text])
        if node.tag not in _PLAIN_TAGS:
            return typed_scalar(f"{_short(node.tag)} {text}".rstrip())
        if kind == "bool":
            return typed_scalar(str(text.lower() in ("true", "yes", "on")).lower())
        if kind in ("int", "float", "null"):
            return typed_scalar("null" if kind == "null" else text.replace("_", ""))
        if node.style or not (number := _NUMBER_AS_TEXT.fullmatch(text)):
            return text_scalar(text)
        key = Entry(path, (), "", 0).key
        mantissa = re.sub(r"^([-+]?)\.", r"\g<1>0.", number[1] if "." in number[1] else f"{number[1]}.0")
        fix = f"write {mantissa}e{number[2] or '+'}{number[3]}"
        message = f"{key} is {text}, which PyYAML reads as text"
        problem = Problem("config-number-as-text", node.start_mark.line + 1, message, fix, key)
        self.problems.setdefault((problem.code, node.start_mark.index), problem)
        return typed_scalar(text)


def _merged_mappings(value: yaml.Node) -> Iterator[yaml.Node]:
    members = value.value if isinstance(value, yaml.SequenceNode) else [value]
    return (member for member in members if isinstance(member, yaml.MappingNode))


def _short(tag: str) -> str:
    return tag.replace(_TAG, "!!")


def is_number_as_text(shown: str) -> bool:
    return bool(_NUMBER_AS_TEXT.fullmatch(shown)) and not re.fullmatch(r"[-+]?[0-9]+\.[0-9]*[eE][-+][0-9]+", shown)


def yaml_with(text: str, values: Mapping[KeyPath, object]) -> str:
    """Tags and the other values stay as they are. Comments do not."""
    documents = _composed(text)
    for path, value in values.items():
        style = '"' if isinstance(value, str) else None
        node = yaml.representer.SafeRepresenter(default_style=style, default_flow_style=True).represent_data(value)
        documents[0] = _replaced(documents[0], path, node)
    return str(yaml.serialize_all(documents, allow_unicode=True, width=1 << 20))


def _replaced(node: yaml.Node, path: KeyPath, new: yaml.Node) -> yaml.Node:
    """A copy, so that what an alias or a merge shares with it keeps its value."""
    if not path:
        return new
    step, rest = path[0], path[1:]
    if isinstance(step, int):
        members = [_replaced(one, rest, new) if number == step else one for number, one in enumerate(node.value)]
        return yaml.SequenceNode(node.tag, members)
    key, value = _Walk()._pairs(node, (), 0)[step]
    changed = (yaml.ScalarNode(key.tag, key.value), _replaced(value, rest, new))
    pairs = [changed if own_key is key else (own_key, own_value) for own_key, own_value in node.value]
    return yaml.MappingNode(node.tag, pairs if changed in pairs else [*pairs, changed])
