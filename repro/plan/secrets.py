"""Telling secrets from settings, and masking them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

MASK = "***"
# Masking anything shorter would garble the numbers in a log.
SHORTEST_MASKED = 5

_SECRET_ENDINGS = ("password", "passwd", "secret", "apikey", "ugi", "token")
_SECRET_KEY_KINDS = {"api", "access", "secret", "private", "auth", "wandb"}
# A tokenizer's settings end in "token" too.
_PLAIN_TOKEN_KINDS = {"pad", "eos", "bos", "unk", "sep", "cls", "mask", "stop", "image", "special", "per", "max", "end"}
_URL_PASSWORD = r"(://[^/\s:@]*:)([^/\s]+)(?=@)"
_URL_PARAMETER = r"(?i)([?&][\w-]{0,40}(?:token|signature|sig|key|secret|password|credential|authorization)=)([^&\s]+)"
_ASSIGNMENT = r"(?<![\w.-])([\w.-]{1,80})=('[^'\n]*'|[^\s'\"]+)"


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag or config key holds a token, key or password."""
    *earlier, last = name.lower().replace("-", "_").replace(".", "_").split("_")
    kind = earlier[-1] if earlier else ""
    if last == "key":
        return kind in _SECRET_KEY_KINDS
    return last in _SECRET_ENDINGS and not (last == "token" and kind in _PLAIN_TOKEN_KINDS)


def mask_urls(text: str) -> str:
    if "://" not in text:
        return text
    for pattern in (_URL_PASSWORD, _URL_PARAMETER):
        text = re.sub(pattern, rf"\g<1>{MASK}", text)
    return text


def mask_text(text: str, known: Iterable[str] = ()) -> str:
    """Mask the `known` values, and what looks like a secret's assignment, as `set -x` echoes one."""
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= SHORTEST_MASKED:
            text = text.replace(secret, MASK)
    if not re.search("(?i)key|" + "|".join(_SECRET_ENDINGS), text):
        return mask_urls(text)
    return mask_urls(re.sub(_ASSIGNMENT, lambda m: f"{m[1]}={MASK}" if is_secret_name(m[1]) else m[0], text))


def mask_argv(argv: Sequence[str]) -> list[str]:
    return [mask_urls(public) + (MASK if secret else "") for public, secret in _split_words(argv)]


def secret_values(argv: Sequence[str], environ: Mapping[str, str]) -> set[str]:
    """Every secret that a command line and its environment hold."""
    found = {secret for _, secret in _split_words(argv)}
    found.update(value for name, value in environ.items() if is_secret_name(name))
    for text in (*argv, *environ.values()):
        if "://" in text:
            found.update(match[2] for p in (_URL_PASSWORD, _URL_PARAMETER) for match in re.finditer(p, text))
    return found - {""}


def _split_words(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word as its public start and its secret rest."""
    follows_secret_flag = False
    for word in argv:
        name, equals, value = word.partition("=")
        if follows_secret_flag and not word.startswith("--"):
            yield "", word
        elif equals and is_secret_name(name):
            yield f"{name}=", value
        elif header := re.match(r"(?is)(authorization: *\w+ +)(.+)", word):
            yield header[1], header[2]
        else:
            yield word, ""
        # As in `wandb login KEY`.
        follows_secret_flag = word == "login" or (word.startswith("--") and not equals and is_secret_name(word))
