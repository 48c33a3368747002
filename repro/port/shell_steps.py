"""What has no Python form, but leaves nothing behind in the shell, stays a visible step in bash."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from repro.port.expansions import Expander
from repro.port.launches import Launches
from repro.port.python_text import Group, laid_out
from repro.port.shell_calls import OUTLASTING, assigned_in, shell_arguments, with_definitions
from repro.port.syntax import UNREADABLE, Node, Uncovered
from repro.port.words import commands_in, programs_in, tokens

MOST_LINES = 25
_JOB_ID = "last_job_id"
# What may follow the last launch in one shell step: it reads the log, and prints or files the figures.
_REPORTS = (
    r"\w+\+?=|(echo|printf|grep|awk|sed|cat|tail|head|cut|chmod|find|wait|exit|export"
    r"|mkdir|cp|mv|rm|ls|date|set|:)(\s|$)|\[\[? |\(\("
)


class ShellSteps:
    def __init__(self, expander: Expander, launches: Launches) -> None:
        self._expander, self._scope, self._launches = expander, expander.scope, launches

    def stands_alone(self, node: Node) -> bool:
        """It may hold a launch only as one line of Python that is not a trainer, such as a filter in a pipeline."""
        text = with_definitions(node.text, self._scope)
        programs = programs_in(text)
        if not programs or text.count("\n") > MOST_LINES or not _is_portable(text) or "$?" in text.split("\n")[0]:
            return False
        if any(one.kind == UNREADABLE or one.background for one in node.walk()):
            return False
        launchers = {os.path.basename(one) for one in programs if self._launches.is_launcher(one)}
        if any(node.kind != "simple" or text != node.text or not one.startswith("python") for one in launchers):
            return False
        if launchers and re.search(r"python\S*\s+(-\S+\s+)*\S*(train|tune|sft|main)[^/\s]*(\s|$)", text):
            return False
        if any(word.text == "&" for word in tokens(text)) or any(one.startswith("-") for one in programs):
            return False
        if node.kind == "subshell":
            return True
        own = {"break", "continue"} if re.search(r"\bdone\b", text) else set()
        own |= {"local", "return"} if text != node.text or node.kind == "function" else set()
        return not (set(programs) & OUTLASTING - own or assigned_in(text) & self._scope.facts.exported)

    def instead_of(self, node: Node, refusal: Uncovered, indent: str, call: str = "") -> list[str]:
        """A later line that reads one of its variables is refused, for the same reason."""
        lines = self.in_bash([node], indent, call)
        if node.kind != "subshell":
            for name in assigned_in(with_definitions(node.text, self._scope)):
                self._scope.stale[name] = (refusal.construct, refusal.line or node.line)
        return lines

    def in_bash(self, nodes: Sequence[Node], indent: str, call: str = "") -> list[str]:
        text, stops = "\n".join(node.text for node in nodes) + call, self._scope.stops_at_failure
        if len(nodes) == 1 and nodes[0].kind == "simple":
            return laid_out(self.command(replace(nodes[0], text=text), stops), indent)
        # Under `set -e`, a last `a && b` whose first half fails is no failure.
        ending = "true\n" if stops and "&&" in text else ""
        settings = f"set -e{'o pipefail' * self._scope.has_pipefail}\n" if stops else ""
        return laid_out(self._call(f"\n{settings}{text}\n{ending}", stops)._replace(explode=True), indent)

    def command(self, node: Node, stops: bool) -> Group:
        text, job = node.text, []
        if "$!" in text and not re.search(r"['\\$]\$!|'", text) and _JOB_ID not in self._scope.source:
            text, job = text.replace("$!", f"${{{_JOB_ID}}}"), [f"{_JOB_ID}={self._scope.job_id().code}"]
        if re.search(r"\$\{?[!?$]|PIPESTATUS", text):
            raise Uncovered("the status or the id of a process")
        # A failed launch ends the run.
        launches = any(
            self._launches.is_launch(Node("simple", " ".join(one.words), 0, 0, 0))
            for one in commands_in(text)
            if one.words
        )
        stops |= launches
        needs_pipefail = (launches or (stops and self._scope.has_pipefail)) and any(
            word.text == "|" for word in tokens(with_definitions(text, self._scope))
        )
        if node.start == self._scope.server:
            text = _in_place_of_the_shell(text)
        return self._call("set -o pipefail; " * needs_pipefail + text, stops, job)

    def _call(self, text: str, stops: bool, more: Sequence[str] = ()) -> Group:
        code, *variables = shell_arguments(text, self._scope)
        return Group("script.shell(", [code, *["may_fail=True"] * (not stops), *variables, *more], ")")


def _in_place_of_the_shell(text: str) -> str:
    """So that a signal to the job reaches the program."""
    command = commands_in(text)[0]
    if not command.words or command.words[0] in ("exec", "time", "command", "echo", "printf", "kill"):
        return text
    start = 0
    for assignment in command.assignments:
        start = text.index(assignment, start) + len(assignment)
    return f"{text[:start]} exec {text[start:].lstrip(' ')}".lstrip()


def _is_portable(text: str) -> bool:
    return not re.search(r"\$\{?[!$]|PIPESTATUS", text)


def is_report(node: Node) -> bool:
    inside = list(node.walk())
    structure = ("comment", "if", "group", "&&", "||", "for")
    is_plain = (one.kind in structure or (one.kind == "simple" and re.match(_REPORTS, one.text)) for one in inside)
    return all(is_plain) and not any(one.background for one in inside) and _is_portable(node.text)
