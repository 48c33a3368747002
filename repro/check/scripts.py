"""The shell files behind a launch: where a name stands in them, and what their comments silence."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from repro.check.findings import Finding, known_codes
from repro.compat.files import read_shell_file
from repro.compat.shell_text import ShellText
from repro.errors import ReproError
from repro.trace.setup import SIZE_LIMIT_BYTES

ASSIGNMENT = r"(?<![\w$.{-])([A-Za-z_]\w*)\+?="
_SILENCER = r"(?i)#\s*repro:\s*(?:ignore|disable)\s*[=\[ ]\s*([\w-]+(?:\s*,\s*[\w-]+)*)"


class Script(ShellText):
    def __init__(self, path: str) -> None:
        self.path = path
        self.content = read_shell_file(Path(path), SIZE_LIMIT_BYTES)
        super().__init__(self.content.decode(errors="surrogateescape"))

    def search(self, pattern: str) -> Iterator[tuple[int, re.Match[str]]]:
        compiled = re.compile(pattern)
        return ((number, match) for number, line in enumerate(self.code, 1) for match in compiled.finditer(line))

    def line_of(self, name: str, launch_line: int) -> int | None:
        """The last mention up to the end of the launch, which is the one that counts."""
        statement = self.statement_at(launch_line)
        pattern = r"(?<![\w$.{-])" + "[-_]".join(map(re.escape, re.split("[-_]", name))) + r"(?![\w.-])"
        end = statement.last_line if statement else launch_line
        return max((number for number, _ in self.search(pattern) if number <= end), default=None)

    @cached_property
    def _silenced(self) -> dict[int, frozenset[str]]:
        found = ((number, re.search(_SILENCER, comment)) for number, comment in self.comments.items())
        return {number: known_codes([match[1]], f"{self.path}:{number}") for number, match in found if match}

    def silences(self, code: str, at: int | None) -> bool:
        """A comment covers its own command or the next one; before the first command, the whole file."""
        statement, line = self.statement_at(at), at or 0
        first, last = (statement.first_line, statement.last_line) if statement else (line, line)
        while first > 1 and first - 1 in self.comments and not self.code[first - 2].strip():
            first -= 1
        start_of_code = self.statements[0].first_line if self.statements else 0
        return any(
            code in codes and (number < start_of_code or first <= number <= last)
            for number, codes in self._silenced.items()
        )


class Scripts:
    """Reads each file once."""

    def __init__(self) -> None:
        self._read: dict[str, Script | None] = {}

    def get(self, path: str | None) -> Script | None:
        if path and path not in self._read:
            try:
                self._read[path] = Script(path) if os.path.isfile(path) else None
            except ReproError:
                self._read[path] = None
        return self._read.get(path or "")

    def place(self, finding: Finding, source: str | None, line: int | None) -> Finding:
        """Give a launch's finding the line of its flag or variable, else that of the launch."""
        if finding.file or not source:
            return finding._replace(launched_at=(source, line)) if source else finding
        script = self.get(source)
        if not script or not line:
            return finding._replace(file=source, line=line)
        statement = script.statement_at(line)
        own = script.line_of(finding.about, line) if finding.about else None
        return finding._replace(file=source, line=own or (statement.first_line if statement else line))

    def unsilenced(self, findings: Iterable[Finding], ignored: frozenset[str]) -> list[Finding]:
        """Each once: a loop repeats its launch's faults."""
        kept: dict[object, Finding] = {}
        for finding in findings:
            places = filter(None, [(finding.file, finding.line), finding.launched_at])
            is_silenced = any((script := self.get(path)) and script.silences(finding.code, at) for path, at in places)
            if finding.code not in ignored and not is_silenced:
                kept.setdefault((finding.code, finding.file, finding.line, finding.about or finding.message), finding)
        return sorted(kept.values(), key=lambda finding: (finding.file or "", finding.line or 0))
