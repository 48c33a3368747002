"""What the translation knows of a script's variables."""

from __future__ import annotations

import copy
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from repro.port.python_text import Value, identifier
from repro.port.syntax import Node, Uncovered

# The variables whose value in Python is not bash's, each with the construct and the line to blame. "&" is a job,
# and "!" its id.
Stale = dict[str, tuple[str, int | None]]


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

    @property
    def flag(self) -> str:
        return "--" + self.name.removesuffix("_").replace("_", "-")

    @property
    def is_sourced(self) -> bool:
        """Tell whether parse_options.sh would source the file that this flag names."""
        return self.is_flag and self.variable == "config"


@dataclass
class Facts:
    """They hold for the whole script, so it is translated again until no more are found."""

    types: dict[str, str] = field(default_factory=dict)
    not_plain: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    # By each function's name.
    locals_read: dict[str, set[str]] = field(default_factory=dict)
    # Read where they may not have been assigned, and so first taken from the environment.
    inherited: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    reassigned: set[str] = field(default_factory=set)
    # Before parse_options, so that their first value is not the default.
    reassigned_early: set[str] = field(default_factory=set)
    exported: set[str] = field(default_factory=set)
    # Used other than as whole unquoted words, so that they cannot be lists.
    used_as_text: set[str] = field(default_factory=set)
    # They may hold a pattern of file names; they take part in a division.
    globs: set[str] = field(default_factory=set)
    divided: set[str] = field(default_factory=set)
    # They may hold what `eval` would take for another command, or for a variable of the script's.
    hold_code: set[str] = field(default_factory=set)
    unset: set[str] = field(default_factory=set)
    # A function assigns them for the rest of the script; a subshell assigns them, and a later line reads the old value.
    shared: set[str] = field(default_factory=set)
    restored: set[str] = field(default_factory=set)
    # The functions that hand their arguments to a shell call.
    take_any: set[str] = field(default_factory=set)
    # What one round of a loop leaves to the next, by the loop's place.
    stale_in_loop: dict[int, Stale] = field(default_factory=dict)


@dataclass
class Function:
    node: Node
    lines: list[str] = field(default_factory=list)
    parameters: int = 0
    takes_any: bool = False
    # It is being translated.
    is_open: bool = False
    awaited_options: bool = False
    locals: set[str] = field(default_factory=set)
    # Of the script's own variables. It `needs` those that it takes for assigned.
    reads: set[str] = field(default_factory=set)
    needs: set[str] = field(default_factory=set)
    assigns: set[str] = field(default_factory=set)
    leaves_stale: Stale = field(default_factory=dict)


class Snapshot(NamedTuple):
    sure: set[str]
    seen: set[str]
    reads: set[str]
    assignments: list[str]
    stale: Stale


class Scope:
    def __init__(self, facts: Facts, source: str, failed_sums: Container[int]) -> None:
        """`failed_sums` are the lines where bash could not compute, and went on."""
        self.facts, self.source, self.failed_sums = facts, source, failed_sums
        self.settings: dict[str, Setting] = {}
        # Assigned on every path to here, and on some.
        self.sure: set[str] = set()
        self.seen: set[str] = set()
        self.assignments: list[str] = []
        self.reads: set[str] = set()
        self.stale: Stale = {}
        self.secrets: dict[str, str] = {}
        self.reads_arguments = self.awaits_options = self.has_sourced = self.is_in_report = self.can_break = False
        self.has_getopts = self.has_taken_options = False
        # The names of the flags that the script parses itself; the place of its last statement.
        self.own_flags: Container[str] = ()
        self.last_statement: int | None = None
        # The place of the job that is being translated, where the script may signal it.
        self.server: int | None = None
        # `set -a`, `-e`, `-u` and `-o pipefail`.
        self.exports_all = self.stops_at_failure = self.forbids_unset = self.has_pipefail = False
        # The substitution whose failure ends the script, while its assignment is translated.
        self.checked_command: str | None = None
        # The places of those whose status is that of a function or a subshell.
        self.last_commands: set[int] = set()
        self.loops = 0
        # "subshell" or "job", while one is translated.
        self.subshell = ""
        self.functions: dict[str, Function] = {}
        self.function: Function | None = None
        self._names: dict[str, str] = {}

    def name_of(self, variable: str) -> str:
        if variable not in self._names:
            name = identifier(variable)
            if variable.isupper() and variable.lower() in self.facts.assigned:
                name = f"{name.rstrip('_')}_upper"
            # An underscore alone would leave two options with one flag.
            while name in self._names.values():
                name = f"{name.rstrip('_')}_2"
            self._names[variable] = name
        return self._names[variable]

    def is_direct(self, variable: str) -> bool:
        """Whether it is read from the options, with no variable of its own."""
        setting = self.settings.get(variable)
        return bool(setting and setting.default.text is not None and variable not in self.facts.reassigned)

    def snapshot(self) -> Snapshot:
        return Snapshot({*self.sure}, {*self.seen}, {*self.reads}, [*self.assignments], {**self.stale})

    def restore(self, snapshot: Snapshot) -> None:
        self.sure, self.seen, self.reads, self.assignments, self.stale = map(copy.copy, snapshot)  # type: ignore[assignment]

    def knows(self, variable: str) -> bool:
        """Whether the script may have assigned it by now."""
        return variable in (self.facts.assigned if self.loops or self.function else self.seen)

    def is_read(self, variable: str) -> bool:
        if self.function and variable in self.function.locals:
            return variable in self.facts.locals_read.get(self.function.node.words[0], ())
        return variable in self.facts.read

    def note_assignment(self, variable: str) -> None:
        for names in (self.facts.assigned, self.seen, self.sure):
            names.add(variable)
        self.assignments.append(variable)
        self.stale.pop(variable, None)

    def inherit(self, variable: str) -> None:
        self.facts.inherited.add(variable)
        self.note_value(variable, Value("", "list" if self.facts.types.get(variable) == "array" else "str"), True)

    def from_outside(self, variable: str) -> str:
        method = "array" if self.facts.types.get(variable) == "array" else "env"
        return f'{self.name_of(variable)} = script.{method}("{variable}")'

    def read(self, variable: str, as_words: bool = False, may_be_unset: bool = True) -> Value:
        facts = self.facts
        if variable in self.stale:
            facts.restored.add(variable)
            raise Uncovered(*self.stale[variable])
        if not self.knows(variable):
            required = "" if may_be_unset or variable == "HOME" else ", required=True"
            return Value(f'script.env("{variable}"{required})', "str", variable in ("HOME", "USER"))
        self.reads.add(variable)
        if not as_words:
            facts.used_as_text.add(variable)
        if variable not in self.sure and self.function and variable in self.function.locals:
            raise Uncovered(f"the local variable {variable}, which is not always set")
        if variable not in self.sure:
            self.inherit(variable)
        kind = facts.types.get(variable, "str")
        code = self.name_of(variable)
        if self.is_direct(variable):
            code = f"{'Options' if self.awaits_options else 'options'}.{self.settings[variable].name}"
        if not may_be_unset and variable not in self.sure and kind == "str":
            code = f"script.defined({code})"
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

    def job_id(self) -> Value:
        if "!" in self.stale:
            raise Uncovered(*self.stale["!"])
        return Value("script.job_id()", "str", True)

    def look_at_results(self) -> None:
        """The earlier steps run first, which a job that is still running rules out."""
        # The report then becomes one shell step, which keeps the plan in one stage.
        if self.is_in_report:
            raise Uncovered("a look at what the launch wrote")
        if "&" in self.stale:
            raise Uncovered(*self.stale["&"])
