"""Faults of a launch's own words: conflicting-flag, placeholder and crlf."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator, Mapping
from itertools import pairwise

from repro.check.findings import Finding, found
from repro.plan.arguments import Argument, Arguments, is_key
from repro.plan.compare import is_same_number
from repro.plan.job import Job

# Flags that commonly gather their values.
_GATHERING = (
    r"-[a-zA-Z]|-+mca|--(env|set|opts?|override|tags?|secret|cluster|mount|volume|with|extra|include|exclude|ignore)"
)
# A model's own tokens look like placeholders.
_TEXT_FOR_MODELS = (
    r"(?i)(?<!hf.)(?<!hub.)tokens?$|prompt|template|prefix|suffix|system|stop|sep|symbol|tag|pattern|regex"
)
_TO_FILL = (
    r"your|path|dir|folder|file|addr|host|\bip\b|_ip|port|rank|name|key|specify|insert|fill|replace|here|model|data"
)
_PLACEHOLDER = (
    rf"(?i)<(?=[^<>|]{{0,80}}(?:{_TO_FILL}))[a-z][^<>|]{{0,80}}>|\{{\{{ ?\w+ ?\}}\}}"
    r"|(?<![\w.-])/?path(?:/to/|_to_|/to$)[\w/.-]*|(?<![a-z0-9])your[_/-]\w[\w/.-]*"
    r"|\b(?:path to|your) [\w ]{0,60}\b(?:path|dir|folder|file|weights?|model|data|dataset|ip|address|host|key)\b"
    r"|(?:^|/)(?:x{3,}(?:\.x+)*|x(?:\.x+){3}|todo|tbd|fixme|change_?me|replace_?me|fill_?me(?:_?in)?|\?\?\?)(?:/|$)"
)


def conflicting_flags(job: Job, passed: Container[str] = ()) -> Iterator[Finding]:
    """`passed` are the script's own arguments, which are meant to override."""
    # A trainer may in turn start a command, which has flags of its own.
    cuts = [n for n, word in enumerate(job.words) if word in ("--", "&&", ";") and n >= job.arguments_at]
    parts = pairwise([job.arguments_at, *cuts, len(job.words)])
    for arguments in (job.options, *(Arguments(job.words[:end], start) for start, end in parts)):
        uses: dict[str, list[Argument]] = {}
        for argument in map(_keyed, arguments):
            uses.setdefault(argument.name, []).append(argument)
        for name, (*earlier, last) in uses.items():
            other = next((use for use in reversed(earlier) if not _same(use.value, last.value)), None)
            if other and not _is_list(name, [*earlier, last]) and job.words[last.at] not in passed:
                first, second = (use.value[:60] or "no value" for use in (other, last))
                yield found("conflicting-flag", f"{last.spelling} is given {first}, and then {second}", last.spelling)


def _keyed(argument: Argument) -> Argument:
    """In `-o a=1 -o b=2`, the keys are the settings."""
    if argument.spelling.startswith("-") and argument.values and is_key(argument.values[0]):
        key, _, value = argument.values[0].partition("=")
        return argument._replace(spelling=key, values=(value,), at=argument.at + (not argument.attached))
    return argument


def _same(a: str, b: str) -> bool:
    return a == b or a.lower() == b.lower() in ("true", "false") or is_same_number(a, b)


def _is_list(name: str, uses: list[Argument]) -> bool:
    in_a_row = len(uses) > 2 and uses[-1].at - uses[0].at <= 2 * (len(uses) - 1)
    return name.startswith("-") and (in_a_row or bool(re.fullmatch(_GATHERING, name)))


def placeholders(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    named = [(argument.spelling, argument.value) for argument in _effective(job.options, job.arguments)]
    named += variables.items()
    for name, value in (*named, *([("the trainer", job.trainer)] if job.trainer else [])):
        # Any name will do for a label.
        is_label = re.search(r"(project|experiment|exp|run|job)([_-]?name)?$|description", name)
        is_text = is_label or re.search(_TEXT_FOR_MODELS, name)
        if not is_text and (part := unfilled_part(value, job.environ.get("PWD", ""))):
            yield found("placeholder", f"{name} is {value}, which is left to fill in", part)


def unfilled_part(value: str, cwd: str) -> str | None:
    """What makes the value a placeholder. A path that exists is none."""
    match = re.search(_PLACEHOLDER, value) if len(value) <= 300 else None
    return match[0].strip("/") if match and not os.path.exists(os.path.join(cwd, value)) else None


def _effective(*groups: Arguments) -> list[Argument]:
    return [argument for group in groups for argument in group.effective()]


def carriage_returns(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    if word := next((word for word in job.words if word.endswith("\r")), None):
        yield found("crlf", f"the argument {word[-40:]!r} ends in a carriage return")
