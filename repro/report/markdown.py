"""A user's text in Markdown."""

from __future__ import annotations

import re

_LONGEST_TEXT = 1000


def code(text: str) -> str:
    """Return a code span, in which no link, tag, mention or line end has an effect."""
    shown = "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text[:_LONGEST_TEXT])
    shown += "…" if len(text) > _LONGEST_TEXT else ""
    fence = "`" * (max(map(len, re.findall("`+", shown)), default=0) + 1)
    return f"{fence} {shown} {fence}" if "`" in shown else f"`{shown}`"
