"""Secrets that show by their own shape: well-known tokens, private keys, and the credentials in a URL."""

from __future__ import annotations

import re
from collections.abc import Iterator

from repro.masking.secret_names import read_name
from repro.masking.value_shapes import has_random_part, is_like_a_password, is_mask, is_random_word

Span = tuple[int, int]
_ALNUM, _WORD = "[A-Za-z0-9]", "[A-Za-z0-9_-]"
# Each start with what follows it. A pattern is compiled only once its start is seen.
_TOKENS = {
    **dict.fromkeys(("hf_", "api_org_", "ghp_", "gho_", "ghs_", "ghu_", "ghr_", "npm_", "gsk_"), f"{_ALNUM}{{16,}}"),
    **dict.fromkeys(("sk_live_", "sk_test_", "rk_live_", "r8_", "xai-", "pplx-", "LTAI", "AKID"), f"{_ALNUM}{{16,}}"),
    **dict.fromkeys(("sk-", "github_pat_", "glpat-", "gldt-", "glrt-", "nvapi-", "dckr_pat_"), f"{_WORD}{{20,}}"),
    **dict.fromkeys(("pypi-Ag", "AIza", "ya29.", "GOCSPX-", "wandb_v1_", "hvs.", "dop_v1_"), f"{_WORD}{{20,}}"),
    **dict.fromkeys(("AKIA", "ASIA"), f"[A-Z0-9]{{16}}{_ALNUM}*"),
    "xox": f"[a-z]-{_WORD}{{20,}}",
    "dapi": "[0-9a-f]{32}",
    "SG.": rf"{_WORD}{{20,64}}\.{_WORD}{{20,}}",
    "eyJ": rf"{_WORD}{{8,1024}}\.eyJ{_WORD}+(?:\.{_WORD}*)?",
}
_SHORTEST_TOKEN = 19
KEY_START = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
KEY_END = r"-----END [A-Z ]{0,30}-----"
# A key of 8,192 bits takes 6,400 characters.
LONGEST_KEY = 8192
_USER = r"://([^/\s:@\"']{0,256})(?::([^/\s]{1,1024}))?@"
_PARAMETER = r"[?&]([\w-]{1,60})=([^&\s\"']+)"
_WEBHOOK = r"(?:hooks\.slack\.com/\w+|/api/webhooks|/bot/v2/hook|api\.telegram\.org)/([\w/:-]{16,})"


def token_spans(text: str) -> Iterator[Span]:
    if len(text) < _SHORTEST_TOKEN:
        return
    for start, rest in _TOKENS.items():
        # A search for one character is many times as fast, and rules out most starts in a flood of like lines.
        if all(map(text.__contains__, start)) and start in text:
            # After an escaped line end, the letter before it does not make it a part of a word.
            pattern = rf"{re.escape(start)}(?:(?<!{_ALNUM}.{{{len(start)}}})|(?<=\\n.{{{len(start)}}}))({rest})"
            yield from (match.span() for match in re.finditer(pattern, text) if _is_token(start, match[1]))
    if "PRIVATE KEY" in text:
        yield from _key_spans(text)


def _is_token(start: str, rest: str) -> bool:
    """`hf_` and `sk-` also start plain names."""
    return start not in ("hf_", "sk-", "npm_", "r8_") or has_random_part(rest, 12) or is_random_word(rest)


def _key_spans(text: str) -> Iterator[Span]:
    position = 0
    while start := re.compile(KEY_START).search(text, position):
        end = re.compile(KEY_END).search(text, start.end(), start.end() + LONGEST_KEY)
        # With no end, it reaches as far as its lines of Base64 do.
        end = end or re.compile(r"(?:\s{1,80}[\w+/=-]{16,})*").match(text, start.end()) or start
        position = end.end()
        yield start.start(), position


def url_spans(text: str) -> Iterator[Span]:
    if "://" not in text:
        return
    for match in re.finditer(_USER, text) if "@" in text else ():
        if has_random_part(match[1], 12) or is_random_word(match[1]):
            yield match.span(1)
        if match[2] and not is_mask(match[2]):
            yield match.span(2)
    for match in re.finditer(_PARAMETER, text) if "?" in text else ():
        if _is_secret_parameter(match[1], match[2]):
            yield match.span(2)
    if "hook" in text or "telegram" in text:
        yield from (match.span(1) for match in re.finditer(_WEBHOOK, text))


def _is_secret_parameter(name: str, value: str) -> bool:
    hint = read_name(name).hint
    if hint == "none" or is_mask(value):
        return False
    return hint != "term" or is_like_a_password(value) or has_random_part(value)
