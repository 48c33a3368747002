"""Shell text that a recipe hands to bash: what it needs from the script, and what it leaves behind."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable

from repro.masking.secrets import assigned_secrets, config_secrets, mask_text, secret_values
from repro.port.python_text import as_word, long_string
from repro.port.scope import Scope
from repro.port.syntax import Uncovered
from repro.port.words import commands_in, every_program_in, tokens

# Their effect on the shell lasts, or they leave it.
OUTLASTING = {
    *("export", "cd", "pushd", "popd", "source", ".", "set", "unset", "exit", "return", "break", "continue", "shift"),
    *("eval", "exec", "trap", "wait", "alias", "umask", "shopt", "ulimit", "declare", "typeset", "readonly", "local"),
    *("getopts", "mapfile", "readarray", "let", "conda", "mamba", "micromamba", "module", "hash", "disown", "coproc"),
    "builtin",
}


def with_definitions(text: str, scope: Scope) -> str:
    """Those of the script's functions that it calls."""
    for name, function in reversed(scope.functions.items()):
        is_called = re.search(
            rf"(?m)(^|[;&|(`{{!]|\b(if|then|do|else|while|until)\s)\s*{re.escape(name)}(?![\w=.-])", text
        )
        if (is_called or (name in text and name in every_program_in(text))) and function.node.text not in text:
            text = f"{function.node.text}\n{text}"
    return text


def assigned_in(text: str) -> set[str]:
    """But for a function's local variables, and those of one command."""
    found, local = set(re.findall(r"\$\{(\w+):?=", text)), set()
    for assignments, words, _ in commands_in(text):
        if not words:
            found |= _names(re.sub(r"(?s)[\[+=].*", "", one) for one in assignments)
        elif words[0] == "local":
            local |= _names(word.partition("=")[0] for word in words[1:])
        elif words[0].startswith("((") and re.search(r"\+\+|--|[^=!<>]=[^=]", words[0]):
            found |= _names(re.findall(r"\w+", words[0]))
        elif words[0] == "for":
            found |= _names(re.findall(r"\w+", "".join(words[1:2]))[:1])
        elif words[0] == "read" or words[:2] == ["printf", "-v"]:
            found |= _names(words[1:] if words[0] == "read" else words[2:3])
    return found - local


def _names(words: Iterable[str]) -> set[str]:
    return {word for word in words if word.isidentifier()}


def shell_arguments(text: str, scope: Scope) -> list[str]:
    """The text, and the script's variables that it reads."""
    has_arguments = re.search(
        r"\$\{?[1-9@*#](?![A-Za-z_])", re.sub(r"\"(\\.|[^\"\\])*\"|('[^']*')", _unless_single, text)
    )
    text = re.sub(r"\$\{BASH_SOURCE(\[[0-9]\])?(?=[}#%])", "${0", with_definitions(text, scope))
    text = re.sub(r"\$BASH_SOURCE\b", "${0}", text)
    # The bash of a step has started no job.
    if {"jobs", "fg", "bg"} & every_program_in(text) or re.search(r"\bkill [^;|&\n]*(?<=[ \"'])%", text):
        raise Uncovered("the shell's table of jobs")
    words = [word.text.strip("\"'") for word in tokens(text)]
    if mask_text(text) != text or any(
        "$" not in one for one in (*secret_values(words or [""], {}), *assigned_secrets(text), *config_secrets(text))
    ):
        raise Uncovered("a secret written into a command")
    passed = []
    if has_arguments and scope.function:
        scope.facts.take_any.add(scope.function.node.words[0])
        passed.append("arguments=arguments")
    scope.reads_arguments |= bool(has_arguments and not scope.function)
    expanded = re.findall(r"\$\{?[#!]?([A-Za-z_]\w*)", text)
    sums = re.findall(r"\(\((.*?)\)\)", text) + re.findall(r"\$\{\w+\[(.*?)\]|\$\[(?:.*?)\]", text)
    names = expanded + [name for one in sums for name in re.findall(r"[A-Za-z_]\w*", one)]
    own, counters = assigned_in(text), set(re.findall(r"\b(?:for|local)[ (]+(\w+)", text))
    for name in dict.fromkeys(names):
        is_own = name in counters or (name in own and (name in scope.stale or name not in scope.seen))
        if is_own or not (scope.knows(name) or name in scope.stale):
            continue
        if name in ("may_fail", "arguments"):
            raise Uncovered(f"a variable named {name} in a shell call")
        value = scope.read(name)
        code = value.code if scope.facts.types.get(name) == "array" else as_word(value)
        passed.append(f'**{{"{name}": {code}}}' if keyword.iskeyword(name) else f"{name}={code}")
    unsure = (name not in scope.sure | own | counters and not re.match("BASH|FUNCNAME", name) for name in expanded)
    return [long_string("set -u; " * (scope.forbids_unset and any(unsure)) + text), *passed]


def _unless_single(quoted: re.Match[str]) -> str:
    return "" if quoted[2] else quoted[0]
