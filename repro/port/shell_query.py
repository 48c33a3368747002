"""A substitution or a condition as a query to bash. What it reads and changes decides when it may be asked."""

from __future__ import annotations

import re

from repro.port.scope import Scope
from repro.port.shell_calls import OUTLASTING, assigned_in, shell_arguments, with_definitions
from repro.port.syntax import Uncovered
from repro.port.words import every_program_in, pieces, programs_in, tokens

# With no file to read, these give the same whenever they run.
TIMELESS = {
    *("echo", "printf", "date", "hostname", "whoami", "nproc", "uname", "seq", "expr", "bc", "basename", "dirname"),
    *("id", "nvidia-smi", "npu-smi", "scontrol", "ifconfig", "ip", "pwd", "lscpu", "env", "true"),
    "getopt",
}
_FILTERS = {"awk", "sed", "tr", "cut", "wc", "grep", "head", "tail", "sort", "rev", "paste", "xargs", "shuf"}
# As a condition, these only look.
_ONLY_LOOK = {
    *("[", "[[", "test", "command", "type", "which", "ls", "cat", "cmp", "diff", "pgrep", "pidof", "ps", "stat"),
    *("lsof", "ss", "netstat", "jq", "egrep", "fgrep", "grep", "wc", "head", "tail", "sort", "tr", "cut", "awk"),
    "false",
}
_PROBE = r"python[\d.]* +-c +.import [\w., ]+.( |$)|(pip3?|python[\d.]* -m pip) +(show|list|freeze)\b"
_LAUNCH = r"(^|[;&|({!\n])\s*(\w+=\S* +)*(torchrun|deepspeed|accelerate|srun|uv run|python[\d.]* +(-u +)?[^-\s<])"
_CHANGE_SOMETHING = r"(^|[;&|({\n]\s*)(rm|mv|cp|ln|mkdir|touch|p?kill|wget|curl|ray|sbatch|docker)\s"


def shell_query(text: str, scope: Scope, is_test: bool = False) -> str:
    """A visible shell call, for a substitution or a condition."""
    whole = with_definitions(text, scope)
    if re.search(_LAUNCH, whole) and not re.match(r"srun [^;&|]* hostname\b", whole):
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
    reads_a_status = is_required or is_test or re.search(r"\|\||&&|\$\?|\b(if|while|until) ", whole)
    needs_pipefail = bool(reads_a_status and scope.has_pipefail and re.search(r"(?<!\|)\|(?!\|)", whole))
    code, *variables = shell_arguments("set -o pipefail; " * needs_pipefail + text, scope)
    return f"script.{method}({', '.join([code, *['may_fail=False'] * is_required, *variables])})"


def _test_method(text: str, whole: str) -> str:
    """A dry run may ask only what surely changes nothing."""
    writes = re.search(r">(?! */dev/null|&)", re.sub(r"'[^']*'|\"[^\"]*\"|\[\[.*\]\]", "", whole))
    only_looks = re.match(_PROBE, text) or every_program_in(whole) <= _ONLY_LOOK | TIMELESS
    return "succeeds" if only_looks and not writes else "tries"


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
