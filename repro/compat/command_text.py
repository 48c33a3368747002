"""The log at the end of a command line that is given as text."""

from __future__ import annotations

import re

LOOKS_LIKE_A_LOG = r"(?i)log|\.(out|err)\b"
_FILE = r"""(?:[^\s|&;<>'"]|'[^']*'|"[^"]*")+"""
_LOG = rf"(?<=\s)(2>&1\s*)?(?:\|&?\s*(tee)\s+(-a\s+)?|(&?>>?)\s*)({_FILE})(\s+2>&1)?\s*$"


def without_log(line: str) -> tuple[str, str, str]:
    """The command; `>` or `>>`, with `&` in front where it is surely a log; and the file, still quoted."""
    if not (match := re.search(_LOG, line)):
        return line, "", ""
    joined, tee, adds, sign, file, joined_later = match.groups()
    is_log = tee or joined or joined_later or sign.startswith("&")
    return line[: match.start()], "&" * bool(is_log) + (">>" if adds or ">>" in (sign or "") else ">"), file
