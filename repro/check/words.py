"""Faults of a launch's own words: conflicting-flag, placeholder and crlf."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator, Mapping
from itertools import pairwise

from repro.check.findings import WARNING, Finding, found
from repro.compat.numbers import is_same_number
from repro.launch.argv import Argument, parse_arguments
from repro.launch.job import Job
from repro.launch.overrides import unquoted
from repro.launch.paths import is_declared, is_in_use
from repro.launch.roles import Role, role_of, words_of
from repro.launch.settings import Setting

# Flags that commonly gather their values.
_GATHERING = (
    r"-[a-zA-Z]|-+mca|-g?env|--(config|env|set|opts?|override|tags?|secret|cluster|mount|volume|with|extra"
    r"|include|exclude|ignore)"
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
    words, start = job.command.words, job.command.arguments_at
    end = len(words) - len(job.command.other_programs)
    cuts = [index for index in range(start, end) if words[index] in ("--", "&&", ";")]
    parts = (parse_arguments(words[:stop], begin) for begin, stop in pairwise([start, *cuts, end]))
    for arguments in (job.starter.options if job.starter else [], *parts):
        uses: dict[str, list[Argument]] = {}
        # In `-o a=1 -o b=2`, the keys are the settings.
        for use in (use for argument in arguments if argument.name for use in argument.inner_keys or [argument]):
            uses.setdefault(use.name, []).append(use)
        for name, (*earlier, last) in uses.items():
            other = next((use for use in reversed(earlier) if not _same(_value(use), _value(last))), None)
            if other and not _is_list(name, [*earlier, last]) and words[last.at] not in passed:
                first, second = (_value(use)[:60] or "no value" for use in (other, last))
                yield found("conflicting-flag", f"{last.spelling} is given {first}, and then {second}", last.spelling)


def _value(argument: Argument) -> str:
    return unquoted(" ".join(argument.own_values))


def _same(a: str, b: str) -> bool:
    return a == b or a.lower() == b.lower() in ("true", "false") or is_same_number(a, b)


def _is_list(name: str, uses: list[Argument]) -> bool:
    in_a_row = len(uses) > 2 and uses[-1].at - uses[0].at <= 2 * (len(uses) - 1)
    return name.startswith("-") and (in_a_row or bool(re.fullmatch(_GATHERING, name)))


def placeholders(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    for setting in (*job.options.effective(), *job.settings.effective()):
        is_in_a_config = setting.origin == "config"
        # A config also holds templates, and `???` marks what Hydra must be given only if it is read.
        if is_in_a_config and (setting.value == "???" or not is_in_use(setting, job) or not _names_a_place(setting)):
            continue
        is_sure = not is_in_a_config or is_declared(setting, job)
        # Without quotes, a sentence is several words.
        value = " ".join(setting.argument.values) if setting.argument and setting.name else setting.value
        for finding in _placeholder(setting.spelling or "an argument", unquoted(value), job):
            file, line = setting.place or (None, None)
            yield finding._replace(file=file, line=line, severity=finding.severity if is_sure else WARNING)
    for name, value in (*variables.items(), ("the trainer", job.trainer or "")):
        yield from _placeholder(name, value, job)


def _names_a_place(setting: Setting) -> bool:
    return setting.role is not None or "/" in setting.value or bool({"ip", "addr", "host"} & {*words_of(setting.name)})


def _placeholder(name: str, value: str, job: Job) -> Iterator[Finding]:
    # Any name will do for a label.
    is_text = role_of(name) is Role.LABEL or re.search(_TEXT_FOR_MODELS, name)
    if not is_text and (part := unfilled_part(value, job.cwd)):
        # A trainer may accept the text. Where it cannot, another rule says so.
        yield found("placeholder", f"{name} is {value}, which is left to fill in", part)._replace(stops_run=False)


def unfilled_part(value: str, cwd: str) -> str | None:
    """What makes the value a placeholder. A path that exists is none."""
    match = re.search(_PLACEHOLDER, value) if len(value) <= 300 else None
    return match[0].strip("/") if match and not os.path.exists(os.path.join(cwd, value)) else None


def carriage_returns(job: Job) -> Iterator[Finding]:
    if word := next((word for word in job.command.words if word.endswith("\r")), None):
        yield found("crlf", f"the argument {word[-40:]!r} ends in a carriage return")
