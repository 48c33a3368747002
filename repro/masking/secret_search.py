"""Finding the secrets in a text: a script, a config, source code or a log."""

from __future__ import annotations

import re
from collections.abc import Iterator

from repro.masking import value_shapes as shapes
from repro.masking.secret_names import HINTS_IN_TEXT, read_name
from repro.masking.secret_rules import is_secret
from repro.masking.token_shapes import Span, token_spans, url_spans

_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
_QUOTED = r"""'[^'\n]{0,4096}'|\\?"[^"\n]{0,4096}\""""
_BARE = r"""[^\s'";&|}]{1,4096}"""
# A value is only looked at, as it may hold further names with their values.
_ASSIGNMENT = rf"""{_NAME}(?:=|:-|\\?["']: *)(?=(?P<value>{_QUOTED}|{_BARE}))"""
_LITERAL = rf"""{_NAME}(?:["']\]?)?(?:: *[\w\[\] |]{{1,30}}=| *[:=]) *[rb]?(?=(?P<value>{_QUOTED}))"""
_DEFAULT = rf"""{_NAME}["'],[^\n()]{{0,80}}?default *= *(?=(?P<value>{_QUOTED}))"""
_ENTRY = rf"""{_NAME}["']? {{0,80}}[:=] {{0,80}}(?=(?P<value>[^\s"'#{{\[=]{{1,4096}}) {{0,80}}(?:#|\r?$))"""
_FLAG = rf"(?<![\w-])(?P<name>--[\w.-]{{1,80}}) +(?=(?P<value>{_QUOTED}|(?!-){_BARE}))"
# Each with a word that a line must have for it to fit.
_LOGINS = {
    "authorization": r"""authorization["']?: *["']?(?:bearer|basic|token) +([^\s"'$\\{]+)""",
    "sshpass": r"""sshpass +-p *["']?([^\s"']+)""",
    "login": r"""\blogin\b[^\n]{0,200}? (?:-p|password) +["']?([^\s"']+)""",
    "curl": r"""\bcurl\b[^\n]{0,400}? (?:-u|--user) +["']?[^\s:]{1,80}:([^\s"']+)""",
}
_LONG_WORD = r"(?<![\w+/.-])[\w+/.-]{20,}={0,2}"
# How far before a random word its hint may stand.
_HINT_DISTANCE = 60
_WORDS_OR_A_MARK = r"\\\w+|\|\w+\||[a-z]+(_[a-z]+){1,2}|[A-Z]+(_[A-Z]+){1,2}"
_SHORTEST_TOKEN, _OF_A_SERVICE = 5, r"(?i)api|auth|access|secret|hf|hub|wandb|git|bot|session"


def secret_spans(text: str, is_code: bool = False) -> Iterator[Span]:
    """In any order, and they may overlap. In code a bare word is a variable, so only what is in quotes counts."""
    yield from token_spans(text)
    yield from url_spans(text)
    patterns = (_LITERAL, _DEFAULT, _FLAG) if is_code else (_ASSIGNMENT, _LITERAL, _DEFAULT, _ENTRY, _FLAG)
    for offset, line in lines_with_a_hint(text):
        spans = [span for pattern in patterns for span in _named_values(pattern, line)]
        spans += _logins(line)
        spans += (span for span in _random_words(line) if not (is_code and _is_a_class_name(line[span[0] : span[1]])))
        yield from ((offset + start, offset + end) for start, end in spans)


def assigned_secrets(text: str) -> set[str]:
    """Of `NAME=value` in shell text, and `"name": "value"` in JSON."""
    return _values(text, _ASSIGNMENT)


def config_secrets(text: str) -> set[str]:
    """In YAML, JSON, TOML or source code."""
    found = {value for value in _values(text, _LITERAL, _ENTRY) if not re.search(r"\(.*\)", value)}
    # Hadoop's is `user,password`.
    return found | {value.partition(",")[2] for value in found if "," in value} - {""}


def _values(text: str, *patterns: str) -> set[str]:
    lines = [line for _, line in lines_with_a_hint(text)]
    return {line[start:end] for line in lines for pattern in patterns for start, end in _named_values(pattern, line)}


def lines_with_a_hint(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset. Plain searches pass over the other lines many times faster than a pattern would."""
    # `str.lower` may change the length.
    lowered = text.encode("ascii", "replace").lower().replace(b"\r", b"\n")
    # Many a log has its tokens per second on every line.
    lowered = lowered.replace(b"tokens", b"      ").replace(b"tokeniz", b"       ")
    ends: dict[int, int] = {}
    for hint in map(str.encode, HINTS_IN_TEXT):
        found = lowered.find(hint)
        while found >= 0:
            end = lowered.find(b"\n", found)
            end = len(text) if end < 0 else end
            ends[lowered.rfind(b"\n", 0, found) + 1] = end
            found = lowered.find(hint, end)
    return ((start, text[start:end]) for start, end in ends.items())


def _named_values(pattern: str, line: str) -> Iterator[Span]:
    for match in re.finditer(pattern, line):
        if read_name(match["name"]).hint == "none":
            continue
        start, end = _inside_quotes(match)
        if is_written_secret(match["name"], line[start:end]):
            yield start, end


def is_written_secret(name: str, value: str) -> bool:
    """Return whether a value that a text gives to this name is a secret itself, and no reference to one."""
    # After `|` or `>`, YAML has the value on the next lines.
    if is_reference(value) or re.fullmatch(r"[|>][-+]?", value) or _is_of_a_vocabulary(name, value):
        return False
    named = read_name(name)
    # A constant that spells its own name is a header's or a field's, and `PAT` is mostly a pattern.
    if _letters_of(name).endswith(_letters_of(value)) and re.fullmatch(r"[A-Za-z_-]{5,}", value):
        return False
    if named.last == "pat" and not re.fullmatch(r"[\w+/=-]+", value):
        return False
    is_short_for_password = named.last in ("pw", "pwd", "pass") and named.hint == "weak"
    if is_short_for_password and re.fullmatch(r"(?=.*[0-9])(?=.*[A-Za-z])[^\s/(]{8,}", value):
        return True
    return is_secret(name, value)


def _letters_of(text: str) -> str:
    return re.sub(r"[-_]", "", text.lower())


def _is_of_a_vocabulary(name: str, value: str) -> bool:
    """As `sil_token = "SIL"` and `delimiter_token = "|"`. Masking those would break a restored tokenizer."""
    is_text = len(value) < _SHORTEST_TOKEN or not value.isascii() or re.fullmatch(_WORDS_OR_A_MARK, value)
    return bool(is_text) and read_name(name).last == "token" and not re.search(_OF_A_SERVICE, name)


def _is_a_class_name(word: str) -> bool:
    """Capitalised words make up most of it, which is hardly ever so of random characters."""
    return sum(map(len, re.findall(r"[A-Z][a-z]{2,}|(?<=[._])[a-z]{3,}", word))) > 0.55 * len(word)


def _inside_quotes(match: re.Match[str]) -> Span:
    (start, end), value = match.span("value"), match["value"]
    if value[-1] in "'\"":
        width = 2 if value[0] == "\\" else 1
        return start + width, end - width
    # As in `f(key=a)` and `key=a,loss=1`.
    return start, start + len(re.split(r",\w+[=:]", value, maxsplit=1)[0].rstrip(",)"))


def is_reference(value: str) -> bool:
    """To a variable, a command or a field of a template. A hash such as `$2b$12$...` is not one."""
    return value.startswith(("`", "{", "<", "???")) or bool(
        value.startswith("$") and re.match(r"\$([A-Za-z_{(@*]|\d?$)", value)
    )


def _logins(line: str) -> Iterator[Span]:
    lowered = line.lower()
    for word, pattern in _LOGINS.items():
        for match in re.finditer(pattern, line, re.IGNORECASE) if word in lowered else ():
            if not is_reference(match[1]) and not shapes.is_mask(match[1]):
                yield match.span(1)


def _random_words(line: str) -> Iterator[Span]:
    """Whatever the syntax, a random word soon after a name such as `key` or `login` is taken for a secret."""
    for match in re.finditer(_LONG_WORD, line):
        word, before = match[0], line[max(0, match.start() - _HINT_DISTANCE) : match.start()]
        if shapes.is_numeric(word) or word.startswith("//") or shapes.is_path(word):
            continue
        if shapes.is_random_word(word) and _last_name_has_a_hint(before):
            yield match.span()


def _last_name_has_a_hint(text: str) -> bool:
    for name in map(read_name, reversed(re.findall(r"[\w-]+", text))):
        if name.is_label or name.hint != "none":
            return name.hint in ("weak", "strong")
    return False
