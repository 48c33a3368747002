"""Faults of expansions: missing quotes make two words of one value, or each node draws its own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from repro.check.findings import WARNING, Finding, found
from repro.check.scripts import ASSIGNMENT, Script
from repro.compat.numbers import as_float
from repro.launch.argv import Argument, is_flag, is_key, plain_name
from repro.launch.job import Job
from repro.launch.roles import FOLDERS, Role, role_of, words_of

_EXPANDED = r"""(?:[^\s"';|&<>()\\$`]|\$\([^()\n]*\)|`[^`\n]*`|\$\{[^}\n]*\}|\$(?![({]))+"""
# A flag or a key, and a value that is not in quotes of its own.
_USE = rf"(?<![\w$.{{/-])(--?[A-Za-z][\w.-]*(?:=|[ \t]+)|\+*[A-Za-z_][\w.@/-]*=)({_EXPANDED})"
_BY_CHANCE = r"\bS?RANDOM\b|\bshuf\b|\$\$|\buuidgen\b|\bdate \+%s|\.bind\("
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


def split_arguments(job: Job, passed: Sequence[str]) -> Iterator[Finding]:
    """`passed` are the script's own arguments. One that holds several settings is meant to be split."""
    words = "\0" + "\0".join(job.command.words) + "\0"
    for argument in passed:
        parts = argument.split()
        is_one_value = len(parts) > 1 and not any(is_flag(part) or is_key(part) for part in parts[1:])
        is_a_list = all(as_float(part) is not None for part in parts) or (is_flag(argument) and "=" not in parts[0])
        if is_one_value and not is_a_list and "\0" + "\0".join(parts) + "\0" in words:
            message = f"the script's argument {argument!r} reaches the trainer as {len(parts)} words"
            yield found("split-value", message, fix='write "$@" and each "$1" in double quotes')


class Expansions:
    """The values of a script's flags that come from an expansion: one with a space in it, or one left to chance."""

    def __init__(self, scripts: Sequence[Script], environ: Mapping[str, str], args: Sequence[str], cwd: str) -> None:
        given = {**environ, "PWD": cwd, **{str(number): word for number, word in enumerate(args, 1)}}
        self._values = {name: [value] for name, value in given.items()}
        for script in scripts:
            for _, match in script.search(ASSIGNMENT):
                rest = match.string[match.end() :]
                value = re.match(_QUOTED_WORDS, rest) or re.match(f'"?({_EXPANDED})', rest)
                self._values.setdefault(match[1], []).append(value[value.lastindex or 0] if value else "")
        self._uses = [(script, *use) for script in scripts for use in script.search(_USE) if self._splits(use[1][2])]
        self._scripts, self._environ = scripts, environ

    def faults(self, job: Job) -> Iterator[Finding]:
        yield from self._split_values(job)
        # A batch script runs once, and so does all outside the quotes of srun's shell.
        is_on_each_node = not job.is_under_srun or any(re.search(_BY_CHANCE, word) for word in job.command.words)
        if (job.nodes or 1) > 1 and is_on_each_node and job.launcher.placement:
            for setting in filter(None, (job.setting("port"), job.setting("rendezvous_id"))):
                yield from self._left_to_chance(setting.spelling)

    def _left_to_chance(self, flag: str) -> Iterator[Finding]:
        uses = ((script, *use) for script in self._scripts for use in script.search(rf"{re.escape(flag)}[= ]+(.*)"))
        for script, line, match in uses:
            value = re.match(rf"[\"']?({_EXPANDED}|\$\(\(.*?\)\))", match[1])
            if value and self._is_by_chance(value[1]):
                yield found(
                    "nodes-disagree",
                    f"each node draws its own value for {flag}",
                    severity=WARNING,
                    consequence="the nodes never find each other",
                    fix="give all nodes one value, such as one made from the job's id",
                    at=(script.path, line),
                )

    def _is_by_chance(self, text: str, depth: int = 0) -> bool:
        names = [name for name in re.findall(r"\$\{?(\w+)", text) if name not in self._environ]
        assigned = (use for name in names for script in self._scripts for _, use in script.search(rf"\b{name}=(.*)"))
        return bool(re.search(_BY_CHANCE, text)) or (
            depth < 2 and any(self._is_by_chance(use[1], depth + 1) for use in assigned)
        )

    def _splits(self, text: str, depth: int = 0) -> bool:
        if re.search(r"(\$\(|`)\s*date\s*[)`]", text) or (" " in self._values["PWD"][0] and "(pwd)" in text):
            return True
        values = (value for name in re.findall(r"\$\{?(\w+)", text) for value in self._values.get(name, ()))
        return depth < 3 and any(_has_words(value) or self._splits(value, depth + 1) for value in values)

    def _split_values(self, job: Job) -> Iterator[Finding]:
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
