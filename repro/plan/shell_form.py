"""A Plan's environment and launch command, for bash, zsh or fish to run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from repro.errors import ReproError
from repro.masking.secrets import MASK
from repro.plan.environment import EnvChange
from repro.plan.masking import masked_steps, reference
from repro.plan.model import Plan
from repro.plan.steps import Background, CatchUp, Command, Download, Launch, Mkdir, Ulimit


class _Posix:
    def quote(self, word: str) -> str:
        quoted = shlex.quote(word)
        # zsh expands a bare `=name` to a program's path, also after a colon in an assignment.
        return f"'{word}'" if quoted == word and (word.startswith("=") or ":=" in word) else quoted

    def change(self, change: EnvChange, value: str) -> str:
        name = change.name
        if change.op == "unset":
            return f"unset {name}"
        return f"export {name}={value}" + (f'"${{{name}:+:${name}}}"' if change.op == "prepend" else "")

    def if_exists(self, path: str, line: str) -> str:
        return f"if [ -e {path} ]; then {line}; fi"


class _Fish(_Posix):
    def quote(self, word: str) -> str:
        if re.fullmatch(r"[\w./:=,+@-]+", word, re.ASCII):
            return word
        return "'" + word.replace("\\", "\\\\").replace("'", "\\'") + "'"

    def change(self, change: EnvChange, value: str) -> str:
        name = change.name
        if change.op == "unset":
            return f"set -e {name}"
        assignment = f"set -gx {name} {value}"
        if change.op == "prepend":
            return f'if test -n "${name}"; {assignment}:"${name}"; else; {assignment}; end'
        return assignment

    def if_exists(self, path: str, line: str) -> str:
        return f"if test -e {path}; {line}; end"


SYNTAX = {"fish": _Fish(), **dict.fromkeys(("bash", "zsh", "sh", "dash", "ash", "ksh"), _Posix())}


def render_shell(plan: Plan, shell: str) -> str:
    if shell not in SYNTAX:
        raise ReproError(f"cannot write commands for the shell {shell!r}; pass --shell bash, zsh or fish")
    syntax = SYNTAX[shell]
    lines = []
    for step in masked_steps(plan):
        if isinstance(step, Mkdir):
            lines.append(f"mkdir -p {syntax.quote(step.path)}")
        elif isinstance(step, Ulimit):
            lines.append(f"ulimit {syntax.quote(step.flag)} {syntax.quote(step.value)}")
        elif isinstance(step, Launch) or (isinstance(step, Command) and not step.replaces):
            lines += _environment(step.env, syntax)
            lines.append(f"cd {syntax.quote(step.cwd)} && {' '.join(map(syntax.quote, step.argv))}")
    return "\n".join(lines)


def omissions(plan: Plan) -> Iterator[str]:
    """What the shell form leaves to the user."""
    if any(isinstance(step, CatchUp) for step in plan.steps):
        yield "later commands depend on earlier ones, and the shell form has them as the files are now"
    if any(isinstance(step, Background) for step in plan.steps):
        yield "the shell form runs the background jobs one after another"
    for step in masked_steps(plan):
        if isinstance(step, Download):
            yield f"the shell form leaves out the download into {step.folder}"
        elif isinstance(step, Command) and step.replaces:
            yield f"the shell form leaves out the command that refills {step.replaces}"
        elif isinstance(step, Launch):
            for change in filter(_is_secret, step.env):
                yield f"{change.name} holds a secret and is not printed; set it yourself"
            if any(MASK in word for word in step.argv):
                yield f"a secret in the command is printed as {MASK}; fill it in yourself"


def _is_secret(change: EnvChange) -> bool:
    return change.op != "unset" and (change.value == reference(change.name) or MASK in change.value)


def _environment(changes: tuple[EnvChange, ...], syntax: _Posix) -> Iterator[str]:
    for change in changes:
        if not _is_secret(change):
            line = syntax.change(change, syntax.quote(change.value))
            yield syntax.if_exists(syntax.quote(change.if_exists), line) if change.if_exists else line
