"""split-value: missing quotes make two words of one value."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from repro.check.findings import Finding, found
from repro.check.scripts import ASSIGNMENT, Script
from repro.compat.numbers import as_float
from repro.launch.argv import Argument, plain_name
from repro.launch.job import Job
from repro.launch.roles import FOLDERS, Role, role_of, words_of

_EXPANDED = r"""(?:[^\s"';|&<>()\\$`]|\$\([^()\n]*\)|`[^`\n]*`|\$\{[^}\n]*\}|\$(?![({]))+"""
# A flag or a key, and a value that is not in quotes of its own.
_USE = rf"(?<![\w$.{{/-])(--?[A-Za-z][\w.-]*(?:=|[ \t]+)|\+*[A-Za-z_][\w.@/-]*=)({_EXPANDED})"
_QUOTED_WORDS = r"""(?:\$\{\w+:?[-=])?(?:"([^"\n]*\s[^"\n]*)"|'([^'\n]*\s[^'\n]*)')"""


def _words_after(argument: Argument, arguments: Sequence[Argument]) -> list[str]:
    """Its values, and for `--name=a b` the positional words that follow."""
    words = list(argument.values)
    for following in arguments[arguments.index(argument) + 1 :]:
        if following.kind != "positional" or following.words == ("--",):
            break
        words += following.words
    return words


def _finding(argument: Argument, words: Sequence[str], fix: str, at: tuple[str, int] | None = None) -> Finding:
    message = f"{argument.spelling} gets {words[0]!r}, and {words[1]!r} is a word of its own"
    return found("split-value", message, argument.spelling, fix=fix, at=at)


def split_words(job: Job) -> Iterator[Finding]:
    """Where the words together are a path that exists, or follow a flag for a name."""
    arguments = job.command.arguments
    for argument in (one for one in arguments if one.kind != "positional" and one.values):
        words = _words_after(argument, arguments)
        if len(words) < 2:
            continue
        is_a_name = role_of(argument.name) is Role.LABEL and not argument.is_plural and words[1].isalpha()
        is_a_path = os.path.exists(job.resolve(" ".join(words)))
        if is_a_path or (is_a_name and not os.path.exists(job.resolve(words[1]))):
            yield _finding(argument, words, "put the value in quotes")


class Expansions:
    """The values of a script's flags that come from an expansion with a space in it."""

    def __init__(self, scripts: Sequence[Script], environ: Mapping[str, str], args: Sequence[str], cwd: str) -> None:
        given = {**environ, "PWD": cwd, **{str(number): word for number, word in enumerate(args, 1)}}
        self._values = {name: [value] for name, value in given.items()}
        for script in scripts:
            for _, match in script.search(ASSIGNMENT):
                rest = match.string[match.end() :]
                value = re.match(_QUOTED_WORDS, rest) or re.match(f'"?({_EXPANDED})', rest)
                self._values.setdefault(match[1], []).append(value[value.lastindex or 0] if value else "")
        self._uses = [(script, *use) for script in scripts for use in script.search(_USE) if self._splits(use[1][2])]

    def _splits(self, text: str, depth: int = 0) -> bool:
        if re.search(r"(\$\(|`)\s*date\s*[)`]", text) or (" " in self._values["PWD"][0] and "(pwd)" in text):
            return True
        values = (value for name in re.findall(r"\$\{?(\w+)", text) for value in self._values.get(name, ()))
        return depth < 3 and any(_has_words(value) or self._splits(value, depth + 1) for value in values)

    def split_values(self, job: Job) -> Iterator[Finding]:
        arguments = job.command.arguments
        by_name = {argument.name: argument for argument in arguments}
        for script, line, match in self._uses:
            argument = by_name.get(plain_name(match[1].strip("= \t")))
            words = _words_after(argument, arguments) if argument else []
            is_whole_value = not match[1].endswith("=") and re.fullmatch(r"\$\{?\w+\}?", match[2])
            if argument and len(words) > 1 and not (is_whole_value and _may_be_a_list(argument, match[2])):
                yield _finding(argument, words, f'write "{match[2]}" in double quotes', (script.path, line))


def _has_words(value: str) -> bool:
    """Several, and not further flags."""
    words = re.sub(r"\$\(.*\)|`.*`|\$\{[^}]*\}", "x", value).split()
    return len(words) > 1 and not any(word.startswith("-") for word in words[:2])


def _may_be_a_list(argument: Argument, variable: str) -> bool:
    takes_several = role_of(argument.name) in (None, Role.DATA, Role.CONFIG)
    is_named_so = argument.is_plural or variable.rstrip("}").lower().endswith(("s", "list", "mix", "mixer"))
    is_data = role_of(argument.name) is Role.DATA and words_of(argument.name)[-1] not in FOLDERS
    are_numbers = all(as_float(value) is not None for value in argument.values)
    return argument.is_list or (takes_several and (is_named_so or is_data or are_numbers))
