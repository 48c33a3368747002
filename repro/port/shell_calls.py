"""Shell text that a recipe hands to bash: what it needs from the script, and what it may do."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable

from repro.plan.secrets import assigned_secrets, config_secrets, mask_text, secret_values
from repro.port.python_text import as_word, long_string
from repro.port.scope import Scope
from repro.port.syntax import Uncovered
from repro.port.words import commands_in, every_program_in, pieces, programs_in, tokens

# Their effect on the shell lasts, or they leave it.
OUTLASTING = {
    *("export", "cd", "pushd", "popd", "source", ".", "set", "unset", "exit", "return", "break", "continue", "shift"),
    *("eval", "exec", "trap", "wait", "alias", "umask", "shopt", "ulimit", "declare", "typeset", "readonly", "local"),
    *("getopts", "mapfile", "readarray", "let", "conda", "mamba", "micromamba", "module", "hash", "disown", "coproc"),
    "builtin",
}
# With no file to read, these give the same whenever they run.
TIMELESS = {
    *("echo", "printf", "date", "hostname", "whoami", "nproc", "uname", "seq", "expr", "bc", "basename", "dirname"),
    *("id", "nvidia-smi", "npu-smi", "scontrol", "ifconfig", "ip", "pwd", "lscpu", "env", "true"),
}
_FILTERS = {"awk", "sed", "tr", "cut", "wc", "grep", "head", "tail", "sort", "rev", "paste", "xargs", "shuf"}
# As a condition, these only look.
_ONLY_LOOK = {
    *(
        "[",
        "[[",
        "test",
        "command",
        "type",
        "which",
        "ls",
        "cat",
        "cmp",
        "diff",
        "pgrep",
        "pidof",
        "ps",
        "stat",
        "false",
    ),
    *("lsof", "ss", "netstat", "jq", "egrep", "fgrep", "grep", "wc", "head", "tail", "sort", "tr", "cut", "awk"),
}
_PROBE = r"python[\d.]* +-c +.import [\w., ]+.( |$)|(pip3?|python[\d.]* -m pip) +(show|list|freeze)\b"
_LAUNCH = r"(^|[;&|({!\n])\s*(\w+=\S* +)*(torchrun|deepspeed|accelerate|srun|uv run|python[\d.]* +(-u +)?[^-\s<])"
_CHANGE_SOMETHING = r"(^|[;&|({\n]\s*)(rm|mv|cp|ln|mkdir|touch|p?kill|wget|curl|ray|sbatch|docker)\s"


def question(text: str, scope: Scope, is_test: bool = False) -> str:
    """A visible shell call, for a substitution or a condition."""
    whole = with_definitions(text, scope)
    if re.search(_LAUNCH, whole):
        raise Uncovered("a substitution or condition that launches")
    if re.search(r"\$\{?[!?]|PIPESTATUS", text):
        raise Uncovered("the status or the id of a process")
    if is_test and (assigned_in(whole) or set(programs_in(whole)) & OUTLASTING - {"local", "return"}):
        raise Uncovered("a condition that changes the shell")
    is_required = not is_test and scope.checked_command == text
    method = _test_method(text, whole) if is_test else "evaluate" if _is_timeless(text) else "output"
    if method != "tries" and re.search(_CHANGE_SOMETHING, whole + " "):
        raise Uncovered("a substitution that changes something")
    if method != "evaluate":
        scope.look_at_results()
    needs_pipefail = (is_required or is_test) and scope.has_pipefail and "|" in text
    code, *variables = shell_arguments("set -o pipefail; " * needs_pipefail + text, scope)
    return f"script.{method}({', '.join([code, *['may_fail=False'] * is_required, *variables])})"


def _test_method(text: str, whole: str) -> str:
    """A dry run may ask only what surely changes nothing."""
    writes = re.search(r">(?! */dev/null|&)", re.sub(r"'[^']*'|\"[^\"]*\"|\[\[.*\]\]", "", whole))
    only_looks = re.match(_PROBE, text) or every_program_in(whole) <= _ONLY_LOOK | TIMELESS
    return "succeeds" if only_looks and not writes else "tries"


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
    is_doubtful = (name not in scope.sure | own | counters and not re.match("BASH|FUNCNAME", name) for name in expanded)
    return [long_string("set -u; " * (scope.forbids_unset and any(is_doubtful)) + text), *passed]


def _unless_single(quoted: re.Match[str]) -> str:
    return "" if quoted[2] else quoted[0]


def _is_timeless(text: str) -> bool:
    words = tokens(text)
    if any(word.text == "<" for word in words) or re.search(r"<\(|\*[./]|/\*", text):
        return False
    inner = [
        piece.text for word in words if not word.is_operator for piece in pieces(word.text) if piece.kind == "command"
    ]
    for command in filter(None, re.split(r"\0(?:&&|\|\||;)\0", "\0".join(word.text for word in words))):
        first, *rest = programs_in(command.replace("\0", " ")) or ["true"]
        is_pure_awk = first == "awk" and command.partition("\0|")[0].count("\0") == 1
        is_sum = first in ("[", "[[") and not re.search(r"\0-[a-mo-yA-Z]\0", command)
        is_draw = first == "shuf" and "-i" in command
        if not (first in TIMELESS or is_pure_awk or is_sum or is_draw) or not set(rest) <= TIMELESS | _FILTERS:
            return False
    return "\n" not in text.replace("\\\n", "") and all(map(_is_timeless, inner))
