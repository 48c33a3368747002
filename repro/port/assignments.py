"""Assignments, which become options, variables and exports."""

from __future__ import annotations

import re

from repro.check.variables import library_variables
from repro.compat.shell_values import split
from repro.masking.secrets import is_secret, secret_values
from repro.plan.environment import SEARCH_PATHS
from repro.port.arguments import holds_glob, items_in_text, items_of
from repro.port.arithmetic import as_number
from repro.port.expansions import Expander
from repro.port.python_text import Group, Value, as_text, as_word, constant, joined, string
from repro.port.scope import Scope, Setting
from repro.port.syntax import Node, Uncovered
from repro.port.tables import members
from repro.port.words import ASSIGNMENT, SimpleCommand, literal, pieces, tokens

Lines = list[str | Group]
# The caller has most likely exported these, so that a plain assignment reaches the trainer.
_OFTEN_EXPORTED = {*SEARCH_PATHS, "HOME", "LANG", "LC_ALL", "TMPDIR", "LD_PRELOAD", "USER"}
_REAL_NUMBER = (
    r"(?i)(^|_)(lr|rate|ratio|decay|wd|dropout|weight|scale|temperature|prob|alpha|beta\d?|coeff?|clip|top_p)$"
)


def typed(text: str) -> Value:
    if (whole := as_number(constant(text))).text is not None and len(text) < 19:
        return whole
    kind = {"true": "switch", "false": "switch", "True": "bool", "False": "bool"}.get(text)
    return Value(text.title(), kind, True, text) if kind else constant(text)


class Assigner:
    def __init__(self, expander: Expander) -> None:
        self._expander, self._scope = expander, expander.scope

    def value_of(self, name: str, word: str) -> Value:
        text = literal(word)
        if text is not None and (is_secret(name, text) or secret_values([text], {})):
            self._scope.secrets[name] = text
            return Value(f"script.secret({string(name)})", "str", True)
        return typed(text) if text is not None else self._expander.value(word, assigned=True)

    def assign_all(self, texts: list[str], node: Node, comment: str | None, stops: bool) -> Lines:
        """With `stops`, a substitution that fails ends the script."""
        word = texts[-1].partition("=")[2]
        commands = [] if word.startswith("(") else [one.text.strip() for one in pieces(word) if one.kind == "command"]
        self._scope.checked_command = commands[-1] if commands and stops else None
        try:
            return [line for text in texts for line in self.assign(text, node, comment, False)]
        finally:
            self._scope.checked_command = None

    def assign(
        self, text: str, node: Node, comment: str | None, exported: bool, span: tuple[int, int] | None = None
    ) -> Lines:
        """`comment` is None inside a block, where nothing is a setting. `span` is the place of a setting's default."""
        match = ASSIGNMENT.fullmatch(text)
        if text == "OPTIND=1" and not self._scope.has_getopts:
            return []
        if not match or match[1] in ("OPTIND", "IFS", "PWD", "RANDOM", "BASH_ENV", "CDPATH", "GLOBIGNORE"):
            raise Uncovered(f"the assignment `{text[:30]}`")
        name, adds, word = match.groups()
        scope, facts = self._scope, self._scope.facts
        facts.assigned.add(name)
        exported |= scope.exports_all and not word.startswith("(")
        facts.exported.update([name] * exported)
        if node.line in scope.failed_sums and re.fullmatch(r"\$\(\(.*\)\)", word):
            # For want of an argument or a device. Only bash leaves the same behind then.
            word = f'"$(printf %s {word})"'
        is_first, sources = name not in scope.seen, set(re.findall(r"\$\{?(\w+)", word))
        facts.divided |= sources if name in facts.divided else set()
        if not word.startswith("(") and (sources & facts.globs or holds_glob(word)):
            facts.globs.add(name)
        late = set(re.findall(r"\\\$\{?(\w+)", word) + re.findall(r"\$\{?(\w+)", word if word[:1] == "'" else ""))
        has_operator = re.search(r";|&&|\|\|", re.sub(r"(?<=.)'[^']*'|\$\(.*\)", "", word))
        if has_operator or sources & facts.hold_code or (late & facts.assigned) - facts.exported:
            facts.hold_code.add(name)
        facts.reassigned.update([name] * (not is_first or comment is None))
        facts.reassigned_early.update([name] * (scope.awaits_options and not is_first))
        if word.startswith("(") or self._holds_arguments(name, word, bool(adds)):
            lines, value = self._list(name, word, bool(adds)), None
        elif (
            is_first
            and comment is not None
            and not adds
            and (setting := self._setting(name, word, span or _span(name, text, node), comment))
        ):
            scope.settings[name] = setting
            source = "Options" if scope.awaits_options else "options"
            value = setting.default._replace(code=f"{source}.{setting.name}", text=None)
            lines = self._store(name, value)[: not scope.is_direct(name)]
        else:
            value = joined([scope.read(name), self._expander.value(word)]) if adds else self.value_of(name, word)
            if value.text and value.type == "str" and name not in facts.used_as_text and not self._is_exported(name):
                # It is only ever split into words.
                value = constant(" ".join(split(value.text)))
            lines = self._store(name, value)
            if is_first and comment is not None and scope.awaits_options and self._scope.is_read(name):
                self.add_override(name, comment)
        scope.note_assignment(name)
        # A variable that the caller may give stays exported when the script changes it.
        may_be_given = not is_first and name in scope.settings and scope.settings[name].env == name
        if exported or may_be_given or self._is_exported(name):
            own = scope.read(name) if value is None or (lines and self._scope.is_read(name)) else value
            lines.append(exporting(name, own) if exported else f"script.assign({string(name)}, {as_word(own)})")
        return lines

    def add_override(self, name: str, comment: str) -> None:
        """Give a computed variable the flag that parse_options gives it."""
        scope = self._scope
        scope.settings[name] = Setting(name, _option_name(name, scope), Value("None"), comment, None, (0, 0), True)
        scope.note_value(name, Value("", "str", True))

    def _is_exported(self, name: str) -> bool:
        is_local = self._scope.function and name in self._scope.function.locals
        return not is_local and (
            name in self._scope.facts.exported or name in _OFTEN_EXPORTED or name in library_variables()
        )

    def store(self, name: str, value: Value, is_array: bool = False) -> Lines:
        """A value that a builtin gives."""
        scope = self._scope
        scope.facts.reassigned.add(name)
        if is_array:
            scope.note_value(name, value, is_array)
        lines: Lines = (
            [f"{scope.name_of(name)} = {value.code}"] * (self._scope.is_read(name))
            if is_array
            else self._store(name, value)
        )
        scope.note_assignment(name)
        if not is_array and self._is_exported(name):
            lines.append(f"script.assign({string(name)}, {as_word(scope.read(name))})")
        return lines

    def own_variables(self, command: SimpleCommand) -> dict[str, str]:
        """Those that stand before a command, with the code of each."""
        rows: dict[str, str] = {}
        for match in filter(None, map(ASSIGNMENT.fullmatch, command.assignments)):
            if match[2] or any(re.search(rf"\$\{{?{name}\b", match[3]) for name in rows):
                raise Uncovered("a command's variable that reads another of them")
            rows[match[1]] = as_word(self.value_of(match[1], match[3]))
        return rows

    def env_of(self, command: SimpleCommand) -> list[Group]:
        rows = [f"{string(name)}: {code}" for name, code in self.own_variables(command).items()]
        return [Group("env={", rows, "}")] if rows else []

    def _store(self, name: str, value: Value) -> Lines:
        if value.type == "list":
            value = as_text(value)
        kind = self._scope.note_value(name, value)
        code = value.code if kind == value.type else as_text(value).code
        if self._scope.is_read(name):
            return [f"{self._scope.name_of(name)} = {code}"]
        # The command may matter though its output does not.
        return [f"_ = {code}"] if "script.output(" in code and not self._is_exported(name) else []

    def _holds_arguments(self, name: str, word: str, adds: bool) -> bool:
        facts, found = self._scope.facts, pieces(word)
        if name in facts.used_as_text or name in facts.exported or facts.types.get(name) not in (None, "list"):
            return False
        # A flag may replace it with any text.
        if self._scope.awaits_options and name.islower():
            return False
        start = found[0].text if found and found[0].kind == "text" else ""
        if facts.types.get(name) == "list":
            return not adds or start[:1].isspace() or not found
        is_command = len(re.findall(r"\s--\w", word)) > 1 or re.match(r"\s*(torchrun|deepspeed|python3?)\s", start)
        return not adds and bool(
            (is_command and start) or re.match(r"\s*(-|[\w.]+=)\S+\s+\S|\s*\n", start + "x" * (len(found) > 1))
        )

    def _list(self, name: str, word: str, adds: bool) -> Lines:
        is_array, scope = word.startswith("("), self._scope
        if is_array and any(token.is_operator or re.match(r"\[.*\]=", token.text) for token in tokens(word[1:-1])):
            raise Uncovered("an array with keys")
        items = (
            items_of([token.text for token in tokens(word[1:-1])], self._expander, in_array=True)
            if is_array
            else items_in_text(pieces(word), self._expander)
        )
        if adds and is_array and name not in scope.sure:
            scope.facts.inherited.add(name)
        elif adds:
            scope.read(name, as_words=True)
        is_split = all(
            item.value.is_plain or item.value.type != "str" or item.value.code.startswith("split(") for item in items
        )
        scope.note_value(name, Value("[]", "list", is_split), is_array)
        target = scope.name_of(name) + (
            " +="
            if adds
            else " ="
            if items or name in scope.seen or name in scope.facts.inherited | scope.facts.shared
            else ": list[str] ="
        )
        found, facts = members(items, as_texts=True), scope.facts
        is_constant = name not in facts.reassigned | facts.inherited | facts.used_as_text
        if is_constant and len(found) == 1 and isinstance(table := found[0], Group):
            return [table._replace(opener=f"{target} {table.opener[1:]}")] if self._scope.is_read(name) else []
        return [Group(f"{target} [", found, "]")] if self._scope.is_read(name) else []

    def _setting(self, name: str, word: str, span: tuple[int, int], comment: str) -> Setting | None:
        scope, facts = self._scope, self._scope.facts
        overridable = re.fullmatch(r"(?s)(\"?)\$\{([A-Za-z_]\w*):-(.*)\}\1", word)
        env, own = (
            (overridable[2], overridable[3]) if overridable and overridable[2] not in scope.seen else (None, word)
        )
        quoted = f'"{own}"' if env and overridable and overridable[1] and '"' not in own else own
        default = literal(quoted) if "$" not in own or not env else None
        # parse_options takes a flag for each variable, also for one that the script then leaves unread.
        is_flag = scope.awaits_options and name.islower() and name != "help_message"
        is_used = is_flag or scope.is_read(name) or (env and name in facts.exported)
        if (
            default is None
            or not is_used
            or (not (env or scope.awaits_options) and self._is_internal(name, default))
            or name in facts.inherited | facts.reassigned_early
            or is_secret(name, default)
            or secret_values([default], {})
        ):
            return None
        # Such a 0 or 1 may well become 0.1.
        is_real = re.fullmatch(r"[0-9]", default) and re.search(_REAL_NUMBER, name)
        value = constant(default) if is_real else typed(default)
        value = value._replace(is_plain=False) if value.type == "int" and name not in facts.divided else value
        return Setting(name, _option_name(name, scope), value, comment, env, span, scope.awaits_options)

    def _is_internal(self, name: str, default: str) -> bool:
        """Tell a working variable, such as a counter or a colour, from a setting that the script's user would edit."""
        scope = self._scope
        is_a_colour = bool(re.match(r"(\\(033|e|x1[bB])|\x1b)\[", default))
        # What follows parse_options is no flag, which is the author's choice.
        return name in scope.facts.reassigned or name.startswith("_") or is_a_colour or scope.has_taken_options


def _span(name: str, text: str, node: Node) -> tuple[int, int]:
    start = node.start + len(node.text[: node.text.index(text)].encode())
    return start + len(name) + 1, start + len(text.encode())


def _option_name(variable: str, scope: Scope) -> str:
    name = scope.name_of(variable)
    bare = name.rstrip("_")
    return f"set_{bare}" if bare in scope.own_flags else name


def exporting(name: str, value: Value) -> str:
    is_keyword = name.isupper() or name.startswith(("FLAGS_", "GLOG_")) or name.endswith("_proxy")
    return (
        f"script.export({name}={as_word(value)})"
        if is_keyword
        else f"script.export({{{string(name)}: {as_word(value)}}})"
    )
