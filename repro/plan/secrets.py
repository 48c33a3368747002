"""Telling secrets from settings, and masking them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

MASK = "***"
# Masking anything shorter would garble the numbers in a log.
SHORTEST_MASKED = 5

_SECRET_ENDINGS = (
    "password",
    "passwd",
    "secret",
    "apikey",
    "ugi",
    "token",
    "passphrase",
    "credentials",
    "cookie",
    "webhook",
)
_SECRET_KEY_KINDS = {"api", "access", "secret", "private", "auth", "wandb", "openai", "anthropic", "license"}
# A tokenizer's settings end in "token" too.
_PLAIN_TOKEN_KINDS = {"pad", "eos", "bos", "unk", "sep", "cls", "mask", "stop", "image", "special", "per", "max", "end"}
_MAYBE_SECRET_NAME = r"(?i)(^|[_.-])(key|key_id|pass|pat|auth|.+_pwd)$|secret|password|webhook"
_RANDOM_TEXT = r"(?![/~.$])(?=.*[0-9])\S+"
_TOKEN_STARTS = ("hf_", "sk-", "gh", "github_pat_", "glpat-", "xox", "akia", "eyj", "-----begin")
_TOKEN_SHAPE = (
    r"(hf_|gh[opsu]_|akia)[a-z0-9]{16,}$|(sk-|github_pat_|glpat-|xox.-)[\w-]{20,}$|eyj[\w-]+\.eyj|-+begin.*private"
)
_CONFIG_ENTRY = (
    r"""(?m)(?<![\w.-])([\w.-]{1,80})["']? *[:=] *(?:"([^"\n]{1,4096})"|'"""
    r"""([^'\n]{1,4096})'|([^\s"'#{\[]{1,4096}) *(?:#|\r?$))"""
)
_URL_PASSWORD = r"(://[^/\s:@]*:)([^/\s]+)(?=@)"
_URL_PARAMETER = r"(?i)([?&][\w-]{0,40}(?:token|signature|sig|key|secret|password|credential|authorization)=)([^&\s]+)"
# `NAME=value` in shell text, and `"name": "value"` in JSON. The value is only looked at, as it may hold more of them.
_ASSIGNMENT = (
    r"""(?<![\w.-])([\w.-]{1,80})(=|\\?["']: *)(?=('[^'\n]{0,4096}'|\\?"[^"\n]{0,4096}"|[^\s'";&|}]{1,4096}))"""
)


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag or config key holds a token, key or password."""
    *earlier, last = name.lower().rstrip("0123456789_").replace("-", "_").replace(".", "_").split("_")
    kind = earlier[-1] if earlier else ""
    if last in ("key", "keys"):
        return kind in _SECRET_KEY_KINDS
    return last in _SECRET_ENDINGS and not (last == "token" and kind in _PLAIN_TOKEN_KINDS)


def is_secret(name: str, value: str) -> bool:
    """`--use_patch_token False` and `--max_batch_token 4096` hold none, and masking them would hide a change."""
    text = value.strip("\\'\"").lower()
    is_count = text.isdigit() and len(text) < 10 and name.lower().endswith("token")
    # Names such as `messages_key` and `first_pass` are plain, so with these endings the value must look random too.
    is_random = len(text) >= 8 and re.search(_MAYBE_SECRET_NAME, name) and re.fullmatch(_RANDOM_TEXT, text)
    if is_random or (text.startswith(_TOKEN_STARTS) and re.match(_TOKEN_SHAPE, text)):
        return True
    return is_secret_name(name) and text not in ("", "true", "false", "none", "null") and not is_count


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
    pieces, position = [], 0
    for match in _secret_assignments(text):
        if match.start(3) >= position:
            pieces += [text[position : match.start(3)], MASK]
            position = match.end(3)
    return mask_urls("".join([*pieces, text[position:]]))


def assigned_secrets(text: str) -> set[str]:
    return {match[3].strip("\\'\"") for match in _secret_assignments(text)}


def config_secrets(text: str) -> set[str]:
    """In YAML, JSON, TOML or source code."""
    entries = ((match[1], match[2] or match[3] or match[4]) for match in re.finditer(_CONFIG_ENTRY, text))
    found = {value for name, value in entries if is_secret(name, value) and not re.search(r"^[$<]|\(.*\)", value)}
    # Hadoop's is `user,password`.
    return found | {value.partition(",")[2] for value in found if "," in value} - {""}


def _secret_assignments(text: str) -> list[re.Match[str]]:
    lowered = text.lower()
    if not any(ending in lowered for ending in ("key", "pass", "auth", *_SECRET_ENDINGS)):
        return []
    return [match for match in re.finditer(_ASSIGNMENT, text) if is_secret(match[1], match[3])]


def mask_argv(argv: Sequence[str]) -> list[str]:
    return [mask_text(public) + (MASK if secret else "") for public, secret in _split_words(argv)]


def secret_values(argv: Sequence[str], environ: Mapping[str, str]) -> set[str]:
    """Every secret that a command line and its environment hold."""
    found = {secret for _, secret in _split_words(argv)}
    found.update(*map(assigned_secrets, argv))
    found.update(value for name, value in environ.items() if is_secret(name, value))
    for text in (*argv, *environ.values()):
        if "://" in text:
            found.update(match[2] for p in (_URL_PASSWORD, _URL_PARAMETER) for match in re.finditer(p, text))
    return {secret for secret in found if secret and secret[0] != "$"}


def _split_words(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word as its public start and its secret rest."""
    for previous, word in zip(["", *argv], argv, strict=False):
        name, equals, value = word.partition("=")
        # As in `wandb login KEY`, or `--hf-token KEY`.
        is_value = previous == "login" or (
            previous.startswith("--") and "=" not in previous and is_secret(previous, word)
        )
        if is_value and not word.startswith("--"):
            yield "", word
        elif (
            ":" in word
            and previous in ("-u", "--user")
            and (argv[0].endswith("curl") or not re.search(r":[0-9]*$|\$", word))
        ):
            yield word.partition(":")[0] + ":", word.partition(":")[2]
        # `NAME=x command`, as one word, is shell text of which only a part is secret.
        elif equals and is_secret(name, value) and " " not in (name if name.startswith("-") else word):
            yield f"{name}=", value
        elif header := re.match(r"(?is)(authorization: *\w+ +)(.+)", word):
            yield header[1], header[2]
        else:
            yield word, ""
