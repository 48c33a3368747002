"""Whether a named value is a secret, and whether it is plainly harmless. Some values are neither."""

from __future__ import annotations

import re

from repro.masking import value_shapes as shapes
from repro.masking.secret_names import Name, read_name
from repro.masking.token_shapes import token_spans

_SHORTEST_GUESSED = 8
_OF_A_COMMIT = ("commit", "sha", "sha256", "revision", "rev", "ref", "snapshot", "checksum")
_PLAIN_CHARACTERS = r"""[\w .,:;=+/^~*|()\[\]{}<>"'%@-]*"""
_SENTENCE_OR_LOGIN = r"(?:\b[A-Za-z]{1,24} ){3}[A-Za-z]|:[^ /:@]{1,256}@"


def is_secret(name: str, value: str) -> bool:
    """`--use_patch_token False` and `--metric_key eval_top1` hold none, and masking them would hide a setting."""
    text = value.strip("\\'\"")
    if next(token_spans(text), None) == (0, len(text)):
        return True
    named = read_name(name)
    if named.hint == "none" or shapes.is_switch(text) or shapes.is_mask(text):
        return False
    if named.hint == "strong":
        return not _is_setting(named, text)
    if len(text) < _SHORTEST_GUESSED or shapes.is_short_number(text) or shapes.is_path(text) or "://" in text:
        return False
    return shapes.is_random_word(text) or (named.hint == "weak" and shapes.is_like_a_password(text))


def _is_setting(name: Name, text: str) -> bool:
    """A count, a tokenizer's `<pad>`, or the place of a file that holds the secret."""
    if name.last == "token" and (shapes.is_short_number(text) or text[0] + text[-1] in ("<>", "[]")):
        return not shapes.is_random_word(text)
    is_file = text.startswith(("/", "./", "~/")) and shapes.is_path(text) and not shapes.has_random_part(text)
    return is_file and "pass" not in name.last


def is_secret_variable(name: str, value: str) -> bool:
    """Unlike in a flag, one random word counts under any name but that of a run, a host or a version."""
    if is_secret(name, value):
        return True
    if _is_a_commit(read_name(name), value):
        return False
    if len(value) < shapes.LONG or read_name(name).is_label or shapes.is_path(value) or shapes.MASK in value:
        return False
    return bool(re.fullmatch(r"[\w+/=.:~-]+", value)) and "://" not in value and shapes.is_random_word(value)


def _is_a_commit(name: Name, value: str) -> bool:
    return name.last in _OF_A_COMMIT and bool(re.fullmatch(r"[0-9a-f]{7,40}|[0-9a-f]{64}", value))


def is_plain_variable(name: str, value: str) -> bool:
    """A switch, a number, a path, or plain words and numbers, under a name with no hint of a secret."""
    named = read_name(name)
    if shapes.is_switch(value) or (name == "PWD" and value.startswith("/")):
        return True
    if named.hint in ("weak", "strong"):
        return named.last in ("token", "credentials") and _is_setting(named, value)
    if shapes.is_path(value) or (value.startswith("/") and name.endswith(("PATH", "HOME", "DIR"))):
        return True
    if _is_a_commit(named, value):
        return True
    if not re.fullmatch(_PLAIN_CHARACTERS, value) or re.search(_SENTENCE_OR_LOGIN, value):
        return False
    if shapes.is_random_word(value):
        return False
    return named.is_label or not (shapes.has_random_part(value, 8) or _names_a_secret(value))


def _names_a_secret(value: str) -> bool:
    """As `--pw x` or `Pwd=x` among several settings."""
    return any(read_name(name).hint in ("weak", "strong") for name in re.findall(r"\b(\w{1,80})[\"']?[ =:]", value))
