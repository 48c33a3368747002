"""Dashes, quotes, spaces and decimal commas that were pasted from a document."""

from __future__ import annotations

import re
from collections.abc import Iterator

from repro.check.findings import Finding, found
from repro.launch.job import Job
from repro.launch.roles import words_of

_DASHES, _QUOTES = "\u2010-\u2015\u2212\uff0d", "\u2018-\u201f\u00ab\u00bb"
# Each pattern is for the start of a word, since a name or a prompt may rightly hold such characters.
_IN_A_WORD = (
    (rf"-?[{_DASHES}]+-?(?:[A-Za-z]|[0-9.]+$)|[0-9.]+e[{_DASHES}][0-9]+$", "has a typographic dash", "type - or --"),
    (rf"(?:[-+\w.]+=)?[{_QUOTES}]", "has a typographic quote, which bash keeps", "type plain quotes"),
    ("\u00a0+-|--[\\w-]+\u00a0|[^ ]+\u00a0--[A-Za-z]", "has a no-break space, which parts no words", "type a space"),
)
_FRACTIONS = {"lr", "rate", "decay", "dropout", "eps", "epsilon", "ratio", "momentum", "temperature", "smoothing"}
_WITH_A_COMMA = r"0,[0-9]+|[0-9],[0-9]+[eE][-+]?[0-9]+"


def pasted_text(job: Job) -> Iterator[Finding]:
    for word in job.command.words:
        for pattern, fault, fix in _IN_A_WORD:
            # Text with a plain space in it was in quotes of its own.
            if " " not in word and re.match(pattern, word):
                yield found("pasted-text", f"{word[:60]} {fault}", word, fix=fix)
    for setting in job.settings.effective():
        if re.fullmatch(_WITH_A_COMMA, setting.value) and _FRACTIONS.intersection(words_of(setting.name)[-1:]):
            code = "config-number-as-text" if setting.origin == "config" else "pasted-text"
            message = f"{setting.spelling} is {setting.value}, with a decimal comma"
            yield found(code, message, setting, fix=f"write {setting.value.replace(',', '.')}")
