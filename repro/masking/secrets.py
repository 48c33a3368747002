"""Masking the secrets in texts and command lines, and collecting their values."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from repro.masking.secret_names import is_secret_name
from repro.masking.secret_rules import is_plain_variable, is_secret, is_secret_variable
from repro.masking.secret_search import assigned_secrets, config_secrets, is_written_secret, secret_spans
from repro.masking.token_shapes import Span, token_spans, url_spans
from repro.masking.value_shapes import MASK, is_mask, is_numeric, is_short_number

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


def spellings(secret: str) -> set[str]:
    """Return the secret as it is, and as Python's `repr`, JSON and a URL write it."""
    if secret.isascii() and secret.replace("_", "").replace("-", "").isalnum():
        return {secret}
    import json
    from urllib.parse import quote

    return {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, safe="", errors="surrogateescape")}


def mask_text(text: str, known: Iterable[str] = ()) -> str:
    """Mask the `known` values, and what its name or its shape shows to be a secret."""
    return _masked(text, [*known_spans(text, known), *_spans_of(text)])


@lru_cache(1 << 14)
def _spans_of(text: str) -> list[Span]:
    """A sweep and a report mask the same values and configs many times."""
    return list(secret_spans(text))


def mask_source(text: str, path: str, known: Iterable[str] = ()) -> str:
    """Each line stays a line, so that a traceback's numbers still fit."""
    spans = [*known_spans(text, known), *_source_spans(text, path)]
    return _masked(text, (line.span() for span in spans for line in re.compile(r"[^\r\n]+").finditer(text, *span)))


def mask_changes(diff: str, path: str, known: Iterable[str] = ()) -> str:
    """Mask one file's diff. Its two versions are searched apart, since a secret's name may be on the line above."""
    spans = list(known_spans(diff, known))
    for other in (r"\+", "-"):
        version = re.sub(rf"(?m)^{other}.*\n|^[-+]", lambda match: " " * len(match[0]), diff)
        spans += _source_spans(version, path)
    # The first character of a line says whether it was added.
    return _masked(diff, (line.span() for span in spans for line in re.compile(r"(?m)(?!^).+").finditer(diff, *span)))


def _source_spans(text: str, path: str) -> list[Span]:
    from repro.masking.source_secrets import credential_spans

    is_code = path.endswith(_CODE_ENDINGS)
    return [*secret_spans(text, is_code), *credential_spans(text, is_code)]


def source_secrets(text: str, path: str) -> set[str]:
    """Return the secrets that are written in a source file or a config."""
    return {text[start:end] for start, end in _source_spans(text, path)}


def setting_secrets(settings: Mapping[str, str]) -> set[str]:
    """Return the secrets among a trainer's parsed settings."""
    found = {value for name, value in settings.items() if is_written_secret(name, value)}
    return found | {value[start:end] for value in settings.values() for start, end in secret_spans(value)}


def private_file_secrets(text: str, path: str) -> set[str]:
    """Return the secrets of a file such as `.env`, `.netrc` or `db.password`. It may hold plain settings too."""
    from repro.masking.source_secrets import private_values

    return {*source_secrets(text, path), *private_values(text, path)}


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
