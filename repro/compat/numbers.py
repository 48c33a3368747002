"""Numbers that are written as text."""

from __future__ import annotations

import re

_FRACTION = r"[-+]?([0-9]{0,30}\.[0-9]{1,30}|[0-9]{1,30}\.|[0-9]{0,30}\.?[0-9]{1,30}\.?[eE][-+]?[0-9]{1,3})"


def as_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,18}", text.strip()) else None


def as_float(text: str | None) -> float | None:
    return float(text) if text and (is_fraction(text) or as_number(text) is not None) else None


def is_fraction(text: str) -> bool:
    """Written with a point or an exponent."""
    return bool(re.fullmatch(_FRACTION, text))


def is_same_fraction(a: str, b: str) -> bool:
    return is_fraction(a) and is_fraction(b) and float(a) == float(b)


def is_same_number(a: str, b: str) -> bool:
    """1e-5 is 0.00001. But 1e3 is not 1000, which alone suits a flag for whole numbers, and 1.10 may be a version."""
    return "e" in (a + b).lower() and is_same_fraction(a, b)
