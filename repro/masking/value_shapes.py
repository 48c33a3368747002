"""What a value looks like: a switch, a number, a path, words, or random characters."""

from __future__ import annotations

import re

MASK = "***"
# From this length, random characters are hardly ever a name that someone chose.
LONG = 16
_SWITCHES = ("", "true", "false", "none", "null", "yes", "no", "on", "off", "auto", "0", "1")
_LONGEST_WORD, _LONGEST_NUMBER, _LONGEST_CLASS_NAME = 24, 19, 64
_COMMON_FOLDERS = (
    *(".", "..", "~", "Users", "Volumes", "home", "root", "tmp", "mnt", "nfs", "gpfs", "opt", "srv", "usr", "var"),
    *("nix", "run", "runs", "data", "work", "out", "exp", "log", "logs", "ckpt", "model", "cache", "wandb"),
)
_UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def is_mask(text: str) -> bool:
    return MASK in text and not text.strip("*")


def is_switch(text: str) -> bool:
    return text.lower() in _SWITCHES


def is_numeric(text: str) -> bool:
    """Whether it may be a number, or a part of one."""
    return not text.strip("0123456789.eE+-") and bool(text.strip(".eE+-"))


def is_short_number(text: str) -> bool:
    """A count or a fraction, unlike the many digits of a key."""
    return is_numeric(text) and (len(text) < 10 or "." in text)


def is_path(text: str) -> bool:
    """Base64 has slashes too, but hardly starts with a word in lower case."""
    first, slash, _ = text.lstrip("/:").partition("/")
    if "://" in text or "\n" in text or not (slash or text.startswith("/")):
        return False
    if first in _COMMON_FOLDERS:
        return True
    is_word = first.islower() and first.replace("_", "").replace("-", "").replace(".", "").isalnum()
    if not is_word or has_random_part(first, 8):
        return False
    is_base64 = text.replace("/", "").replace("+", "").rstrip("=").isalnum() and is_random_word(text)
    return not is_base64 or (len(first) > 5 and first.isalpha())


def parts_of(text: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", text)


def has_random_part(text: str, shortest: int = LONG) -> bool:
    if len(text) < shortest:
        return False
    if any(len(part) >= shortest and _is_random(part) for part in parts_of(text)):
        return True
    return text.count("-") > 3 and bool(re.search(_UUID, text))


def is_random_word(text: str) -> bool:
    """Also where the `-`, `_`, `+` and `/` of Base64 cut it into short parts."""
    if has_random_part(text):
        return True
    mixed = [part for part in parts_of(text) if len(part) > 3 and _has_mixed_case(part)]
    return len(text) >= 20 and " " not in text and sum(map(len, mixed)) > len(text) / 2


def _has_mixed_case(part: str) -> bool:
    is_one_case = part.islower() or part.isupper() or part.isdigit()
    return not is_one_case and not _is_camel_case(part)


def _is_camel_case(part: str) -> bool:
    if len(part) > _LONGEST_CLASS_NAME or not re.fullmatch(
        r"[a-z]*(?:[A-Z]{1,5}(?:[0-9][A-Z]*)?[a-z]{2,}[0-9]?)+", part
    ):
        return False
    vowels = sum(map(part.lower().count, "aeiouy"))
    return vowels > len(part) / 4 and len(re.findall(r"[A-Z]+", part)) <= len(part) / 4


def _is_random(part: str) -> bool:
    if part.isdigit():
        return len(part) > _LONGEST_NUMBER
    if _has_mixed_case(part):
        return True
    if not (part.islower() or part.isupper()):
        return False
    if part.isalpha():
        return len(part) > _LONGEST_WORD or bool(re.search(r"(?i)[^aeiouy]{6}|(.)\1{3}", part))
    return len(part) >= LONG or len(re.findall(r"[0-9]+", part)) > 1 or not part.lower().strip("0123456789abcdef")


def is_like_a_password(text: str) -> bool:
    """Digits inside a word, or symbols that no name has."""
    return " " not in text and bool(re.search(r"[!#%&]|[A-Za-z][0-9]+[A-Za-z]{3}|[A-Za-z0-9]{6}[0-9]{2}", text))


def may_hold_a_loss(text: bytes) -> bool:
    return b"oss" in text or b"OSS" in text
