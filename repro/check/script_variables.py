"""Faults of a script's variables, from its text beside what its launches get: empty-value and not-exported."""

from __future__ import annotations

import difflib
import re
from collections.abc import Container, Iterator, Mapping, Sequence

from repro.check.findings import Finding, found
from repro.check.scripts import ASSIGNMENT, Script
from repro.check.variables import LAUNCHER_VARIABLES, library_variables, meant_variable
from repro.launch.argv import plain_name
from repro.launch.job import Job
from repro.launch.settings import Setting

_EXPANSION = r"\$\{?([A-Za-z_]\w*|[0-9@*])\}?"
# A flag or key, and on the same line a value that starts with a variable.
_VALUE_FROM_VARIABLE = (
    r"(?<![\w$.{/-])(--?[A-Za-z][\w.-]*(?:=|[ \t]+)|\+*[A-Za-z_][\w.@/-]*=)\\?[\"']*(\$\{\w+\}|\$\w+)([^\s\"'\\;)]*)"
)
_HOLDS_ARGUMENTS = r"(?i)args?$|opts?$|options?$|flags?$|params?$|overrides?$|extra"
_FROM_A_SCHEDULER = r"SLURM_|PBS_|LSB_|OMPI_|PMI_|JOB_COMPLETION_INDEX"


class Variables:
    """What the files that ran assign and read."""

    def __init__(self, scripts: Sequence[Script], ran: Container[tuple[str, int]], environ: Mapping[str, str]) -> None:
        self._scripts, self._ran, self._environ = scripts, ran, environ
        self.read = {match[1] for script in scripts for _, match in script.search(r"\$\{?[#!]?(\w+)")}
        # Each name's assignments: the file, the line, and the text from the value on.
        self._assigned: dict[str, list[tuple[Script, int, str]]] = {}
        for script in scripts:
            for line, match in script.search(ASSIGNMENT):
                self._assigned.setdefault(match[1], []).append((script, line, match.string[match.end() :][:500]))
        self._values = [(script, *use) for script in scripts for use in script.search(_VALUE_FROM_VARIABLE)]

    def _has_run(self, script: Script, line: int) -> bool:
        statement = script.statement_at(line)
        lines = range(statement.first_line, statement.last_line + 1) if statement else [line]
        return any((script.path, number) in self._ran for number in lines)

    def empty_values(self, job: Job, variables: Mapping[str, str], has_arguments: bool) -> Iterator[Finding]:
        given: dict[str, list[Setting]] = {}
        exported = [
            Setting(name, (value,), "variable") for name, value in variables.items() if name in library_variables()
        ]
        typed = [setting for setting in job.settings if setting.argument]
        for setting in (*(option for option in job.options if option.argument), *typed, *exported):
            given.setdefault(plain_name(setting.spelling), []).append(setting)
        for script, line, match in self._values:
            name, variable, rest = match[1].strip("= \t"), match[2].strip("${}"), match[3]
            # Where the variable was empty, what is left of the value is its literal rest.
            left = re.escape(rest.partition("$")[0]) + (".*" if "$" in rest else "")
            uses = [use for use in given.get(plain_name(name), ()) if re.fullmatch(left, use.value)]
            # As in `DATA=$ROOT/train`, which a flag passes on.
            if name in self._assigned and re.match(r"/\w", rest):
                uses += [use for use in typed if re.match(left, use.value)]
            if not uses:
                continue
            could_be_set = variable in self._assigned or self._environ.get(variable)
            if ("$" in rest and could_be_set) or (rest and not rest.startswith(("/", ":"))):
                continue
            is_switch = match[1][-1] != "=" and self._holds_arguments(variable)
            if self._has_run(script, line) and not is_switch and not self._is_given_later(variable, has_arguments):
                outcome = f"is only {rest}" if rest else "gets no value"
                state = "empty here" if variable in self._assigned else "never set"
                close = difflib.get_close_matches(variable, self._assigned.keys() - {variable, name}, 1, 0.8)
                fix = f"did you mean ${close[0]}?" if close and variable not in self._assigned else None
                yield found(
                    "empty-value", f"{name} {outcome}, since ${variable} is {state}", fix=fix, at=(script.path, line)
                )

    def unset_in_body(self, job: Job) -> Iterator[Finding]:
        """The text of `bash -c '...'` runs in a new shell, which has only what is exported."""
        for name in job.command.body.unset if job.command.body else ():
            if assignments := self._assigned.get(name):
                script, line, _ = assignments[-1]
                message = f"{name} is not exported, so it is empty inside the quotes of `bash -c`"
                yield found("not-exported", message, name, at=(script.path, line))
            else:
                yield found("empty-value", f"${name} is never set, so it is empty inside `bash -c`", name)

    def _holds_arguments(self, variable: str) -> bool:
        starts = (text.lstrip("\"'( ") for _, _, text in self._assigned.get(variable, ()))
        return bool(re.search(_HOLDS_ARGUMENTS, variable)) or any(text.startswith("-") for text in starts)

    def _is_given_later(self, variable: str, has_arguments: bool) -> bool:
        """Whether only a real run fills it: from its arguments, its scheduler, a placeholder or a command."""
        pending, seen = [variable], set()
        while pending:
            seen.add(name := pending.pop())
            if re.match(_FROM_A_SCHEDULER, name) or (not has_arguments and re.fullmatch(r"[0-9@*]+", name)):
                return True
            for _, _, text in self._assigned.get(name, ()):
                if re.search(r"^<|\$\((?!\()|`|:-\}|:-(\"\"|'')\}", text):
                    return True
                pending += set(re.findall(_EXPANSION, text)) - seen
        return False

    def not_exported(self, jobs: Sequence[Job]) -> Iterator[Finding]:
        uses = (match for script in self._scripts for _, match in script.search(_EXPANSION))
        passed_on = {match[1] for match in uses if self._passes_on(match)}
        for name, assignments in self._assigned.items():
            if any(name in job.environ for job in jobs) or (
                not name.isupper() and not name.startswith(("FLAGS_", "GLOG_"))
            ):
                continue
            meant = None if name in self.read else meant_variable(name)
            if name in LAUNCHER_VARIABLES:
                matters = name not in self.read and any(job.launcher.trains for job in jobs)
            else:
                matters = name not in passed_on and (name in library_variables() or meant in library_variables())
            places = [(script.path, line) for script, line, _ in assignments if self._stands_alone(script, line, name)]
            if matters and places and not self._is_unset(name):
                code, fix = ("env-typo", f"write `export {meant}`") if meant else ("not-exported", None)
                yield found(
                    code, f"{name} is set but not exported, so the trainer never sees it", fix=fix, at=places[-1]
                )

    def _passes_on(self, match: re.Match[str]) -> bool:
        return not re.search(r"\b(echo|printf|read|if)\b|\$\(|`|\[ |=\(", match.string[: match.start()])

    def _stands_alone(self, script: Script, line: int, name: str) -> bool:
        """Whether it ran as a plain assignment, and not as the prefix of a command or as text."""
        statement = script.statement_at(line)
        if not statement or not self._has_run(script, line):
            return False
        words = [word.text for word in statement.words]
        start = next((index for index, word in enumerate(words) if word.startswith(f"{name}=")), None)
        if start is None or "export" in words or "-x" in words:
            return False
        others = (word for word in statement.words[start:] if not re.match(r"\w+=", word.text))
        is_command = all(re.match(r"\w+=|(declare|local|readonly|typeset|-r)$", word) for word in words[:start])
        return (is_command or words[start - 1] in (";", "&&")) and (
            (after := next(others, None)) is None or after.is_operator
        )

    def _is_unset(self, name: str) -> bool:
        return any(any(script.search(rf"\b(unset|env -u)\b.*\b{name}\b")) for script in self._scripts)
