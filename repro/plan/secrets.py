"""Masking the secrets in texts and command lines, and collecting their values."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from repro.plan.secret_names import is_secret_name
from repro.plan.secret_rules import is_plain_variable, is_secret, is_secret_variable
from repro.plan.secret_search import assigned_secrets, config_secrets, secret_spans
from repro.plan.token_shapes import Span, token_spans, url_spans
from repro.plan.value_shapes import MASK, is_mask, is_numeric, is_short_number

__all__ = ["MASK", "assigned_secrets", "config_secrets", "is_secret", "is_secret_name"]

# Masking anything shorter would garble a log.
SHORTEST_MASKED = 5
_CODE_ENDINGS = (".py", ".pyi", ".pyx", ".c", ".cc", ".cpp", ".h", ".cu", ".js", ".ts", ".go", ".rs", ".java")


@lru_cache(maxsize=4096)
def is_harmless(name: str, value: str) -> bool:
    """Whether a record may hold this variable's value."""
    return is_plain_variable(name, value) and not is_secret_variable(name, value) and not any(secret_spans(value))


def mask_urls(text: str) -> str:
    return _masked(text, url_spans(text))


def mask_known(text: str, known: Iterable[str]) -> str:
    return _masked(text, known_spans(text, known))


def mask_tokens(text: str) -> str:
    return _masked(text, token_spans(text))


def blank_tokens(log: bytes) -> bytes:
    """Tokens and the credentials in URLs. Each byte keeps its offset, and each line its end."""
    text, blanked = log.decode("latin-1"), bytearray(log)
    for start, end in (*token_spans(text), *url_spans(text)):
        blanked[start:end] = re.sub(rb"[^\r\n]", b"*", log[start:end])
    return bytes(blanked)


def mask_text(text: str, known: Iterable[str] = ()) -> str:
    """Mask the `known` values, and what its name or its shape shows to be a secret."""
    return _masked(text, [*known_spans(text, known), *secret_spans(text)])


def mask_source(text: str, path: str, known: Iterable[str] = ()) -> str:
    """Each line stays a line, so that a diff keeps its form."""
    spans = [*known_spans(text, known), *secret_spans(text, path.endswith(_CODE_ENDINGS))]
    lines = (line.span() for span in spans for line in re.compile(r"[^\r\n]+").finditer(text, *span))
    return _masked(text, lines)


def known_spans(text: str, known: Iterable[str]) -> Iterator[Span]:
    """A short number may as well be a setting or a result, so it is masked only after a secret's name."""
    for secret in known:
        if len(secret) < SHORTEST_MASKED or secret not in text or is_short_number(secret):
            continue
        if is_numeric(secret):
            yield from (match.span() for match in re.finditer(whole_number(secret), text))
            continue
        start = text.find(secret)
        while start >= 0:
            yield start, start + len(secret)
            start = text.find(secret, start + len(secret))


def whole_number(number: str) -> str:
    """A pattern for it where it is not a part of a longer number."""
    return rf"(?<![0-9.])(?<![0-9][eE][-+]){re.escape(number)}(?![0-9]|\.[0-9]|[eE][-+]?[0-9])"


def _masked(text: str, spans: Iterable[Span]) -> str:
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def mask_argv(argv: Sequence[str], known: Collection[str] = ()) -> list[str]:
    argv = [mask_known(word, known) for word in argv]
    return [mask_text(public) + (MASK if secret else "") for public, secret in _split_words(argv)]


def secret_values(argv: Sequence[str], environ: Mapping[str, str]) -> set[str]:
    """Every secret that a command line and its environment hold."""
    found = {secret for _, secret in _split_words(argv)}
    found.update(word[start:end] for word in argv for start, end in secret_spans(word))
    found.update(value for name, value in environ.items() if is_secret_variable(name, value))
    for text in environ.values():
        found.update(text[start:end] for start, end in (*token_spans(text), *url_spans(text)))
    return {secret for secret in found if secret and secret[0] != "$"}


def _split_words(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word as its public start and its secret rest."""
    for index, word in enumerate(argv):
        public, secret = _split_word(word, argv[index - 1] if index else "", argv)
        yield (word, "") if is_mask(secret) else (public, secret)


def _split_word(word: str, previous: str, argv: Sequence[str]) -> tuple[str, str]:
    if not word.startswith("--") and _is_secret_after(previous, word, argv):
        return "", word
    if (
        ":" in word
        and previous in ("-u", "--user")
        and (argv[0].endswith("curl") or not re.search(r":[0-9]*$|\$", word))
    ):
        user, _, password = word.partition(":")
        return f"{user}:", password
    name, equals, value = word.partition("=")
    # `NAME=x command`, as one word, is shell text of which only a part is secret.
    is_one_setting = " " not in (name if name.startswith("-") else word) and "://" not in name
    if equals and is_one_setting and is_secret(name, value):
        return f"{name}=", value
    if word[:14].lower() == "authorization:" and (header := re.match(r"(?s)(.{14} *\w+ +)(.+)", word)):
        return header[1], header[2]
    return word, ""


def _is_secret_after(previous: str, word: str, argv: Sequence[str]) -> bool:
    """As in `wandb login KEY`, `sshpass -p KEY` or `--hf-token KEY`."""
    if previous == "login":
        return not word.startswith("-")
    if previous == "-p":
        return argv[0].endswith("sshpass") or "login" in argv[:3]
    return previous.startswith("-") and "=" not in previous and is_secret(previous, word)
