"""Faults that bash meets as it reads a file: crlf, byte-order-mark, placeholder and syntax-error."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator

from repro.check.findings import Finding, found
from repro.check.scripts import Script
from repro.compat.files import BOM, crlf_lines
from repro.compat.programs import find_bash


def saving_faults(script: Script) -> Iterator[Finding]:
    for number in crlf_lines(script.content):
        # At the end of a comment it does no harm.
        if number not in script.comments or script.lines[number - 1].startswith("#!"):
            yield found("crlf", "the file has Windows line ends", at=(script.path, number))
            break
    if script.content.startswith(BOM):
        yield found("byte-order-mark", "the file starts with a byte order mark", at=(script.path, 1))


def bare_placeholders(script: Script) -> Iterator[Finding]:
    """Without quotes, bash takes `<master ip>` for two redirections."""
    for statement in script.statements:
        for line in sorted({word.line for word in statement.words if word.is_operator and word.text == "<"}):
            code = re.sub(r"'[^']*'|\"[^\"]*\"", "''", script.code[line - 1])
            if match := re.search(r"(?<![<\w])<[^\W\d][^<>|&;$]{0,80}(?<![\s=-])(?<!\s[12])>(?![&\w])", code):
                consequence = "bash takes it for a redirection, and fails without saying what to fill in"
                message = f"{match[0]} is left to fill in"
                yield found("placeholder", message, consequence=consequence, at=(script.path, line))


def syntax_error(script: Script, errors: str) -> Iterator[Finding]:
    """`errors` is what the trace printed. `bash -n` runs nothing, and confirms that the fault is the file's own."""
    if not re.search(r"syntax error|unexpected EOF", errors):
        return
    argv = [find_bash(), "-O", "extglob", "-n", script.path]
    said = os.fsdecode(subprocess.run(argv, env={}, capture_output=True, stdin=subprocess.DEVNULL).stderr)
    if match := re.search(r": line ([0-9]+): ((?:syntax error|unexpected EOF).*)", said):
        yield found("syntax-error", match[2], at=(script.path, min(int(match[1]), len(script.lines))))
