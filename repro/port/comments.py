"""A script's comments, as the recipe's comments and as the help of its options."""

from __future__ import annotations

import re
from collections.abc import Sequence

from repro.masking.secrets import mask_text
from repro.port.python_text import string
from repro.port.syntax import Node


def directly_above(comments: Sequence[Node], node: Node) -> list[Node]:
    """But for a setting that is commented out."""
    above: list[Node] = []
    for comment in reversed(comments):
        if comment.line != node.line - len(above) - 1 or re.match(r"#\s*(export |SBATCH|\w+=)", comment.text):
            break
        above.insert(0, comment)
    return above


def as_help(comments: Sequence[Node]) -> str:
    return " ".join(filter(None, (as_comment(one).strip("#=-* ") for one in comments)))


def as_comment(node: Node) -> str:
    """It must not speak to a linter, nor keep a secret."""
    text = re.sub(r"(?i)^(type|noqa|ruff|mypy|fmt|pylint)\b:?", r"(\1)", mask_text(node.text.lstrip("#").strip()))
    return f"# {text if text.isprintable() else string(text)[1:-1]}".rstrip()
