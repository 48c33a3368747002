"""What the translation knows of a script's variables."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from repro.port.python_text import Value, identifier
from repro.port.syntax import TooLate, Uncovered


class Setting(NamedTuple):
    """A variable that becomes an option."""

    variable: str
    name: str
    # Its code is the field's default. With no text it is derived, and the option only overrides it.
    default: Value
    help: str
    env: str | None
    # Where the default stands in the script, for the proof to change it.
    span: tuple[int, int]
    is_flag: bool


@dataclass
class Facts:
    """They hold for the whole script, so it is translated again until no more are found."""

    types: dict[str, str] = field(default_factory=dict)
    not_plain: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    # Read where they may not have been assigned, and so first taken from the environment.
    inherited: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    reassigned: set[str] = field(default_factory=set)
    exported: set[str] = field(default_factory=set)
    # Used other than as whole unquoted words, so that they cannot be lists.
    used_as_text: set[str] = field(default_factory=set)
    # They may hold a pattern of file names; they take part in a division.
    globs: set[str] = field(default_factory=set)
    divided: set[str] = field(default_factory=set)


class Scope:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.settings: dict[str, Setting] = {}
        # Assigned on every path to here, and on some.
        self.sure: set[str] = set()
        self.seen: set[str] = set()
        self.reads: set[str] = set()
        self.secrets: dict[str, str] = {}
        # The steps so far that may have changed a file, as their text.
        self.changes: list[str] = []
        self.has_launched = self.reads_arguments = self.awaits_options = self.forbids_unset = False
        self.loops = 0
        # Each function's number of arguments, and while one is translated, its name.
        self.functions: dict[str, int] = {}
        self.function: str | None = None
        self._names: dict[str, str] = {}

    def name_of(self, variable: str) -> str:
        if variable not in self._names:
            name = identifier(variable)
            while name in self._names.values():
                name += "_"
            self._names[variable] = name
        return self._names[variable]

    def is_direct(self, variable: str) -> bool:
        """Whether it is read from the options, with no variable of its own."""
        setting = self.settings.get(variable)
        return bool(setting and setting.default.text is not None and variable not in self.facts.reassigned)

    def read(self, variable: str, as_words: bool = False, may_be_unset: bool = True) -> Value:
        facts = self.facts
        if variable not in (facts.assigned if self.loops or self.function else self.seen):
            required = "" if may_be_unset or variable == "HOME" else ", required=True"
            return Value(f'script.env("{variable}"{required})', "str", variable in ("HOME", "USER"))
        self.reads.add(variable)
        if not as_words:
            facts.used_as_text.add(variable)
        if variable not in self.sure:
            facts.inherited.add(variable)
            self.note_value(variable, Value("", "list" if facts.types.get(variable) == "array" else "str"), True)
        kind = facts.types.get(variable, "str")
        code = self.name_of(variable)
        if self.is_direct(variable):
            code = f"{'Options' if self.awaits_options else 'options'}.{self.settings[variable].name}"
        return Value(code, "list" if kind == "array" else kind, variable not in facts.not_plain)

    def note_value(self, variable: str, value: Value, is_array: bool = False) -> str:
        """The variable's type, now that it takes this value too."""
        kind, known = "array" if is_array and value.type == "list" else value.type, self.facts.types.get(variable)
        if known and known != kind and "array" in (known, kind) and value.code != "":
            raise Uncovered(f"{variable}, which is an array and a text in turn")
        merged = kind if known in (None, kind) or kind == "array" else "array" if known == "array" else "str"
        if not value.is_plain and (merged == value.type or value.type in ("str", "list")):
            self.facts.not_plain.add(variable)
        self.facts.types[variable] = merged
        return merged

    def require_unchanged(self, what: str, text: str | None = None) -> None:
        """A plan is made before any step runs. `text` names the file that is looked at, where that is known."""
        wanted = "".join(char for char in text or "" if char not in "\"'{}")
        if self.has_launched or any(wanted in "".join(c for c in step if c not in "\"'{}") for step in self.changes):
            raise TooLate(f"{what} that depends on an earlier step")
