"""What the name of a variable, flag or key says about its value."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple

# A "term" has a word such as `key` or `token` in the sense that training code gives it.
Hint = Literal["none", "term", "weak", "strong"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SECRET_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "token", "apikey", "accesskey", "secretkey", "privatekey"),
    *("sshpass", "credentials", "credential", "cookie", "webhook", "authorization"),
)
# These name a secret after a word of `_SERVICES`.
_AMBIGUOUS = _words("key keys pass pwd pw")
_SERVICES = _words(
    "api access secret private auth wandb openai anthropic license account master encryption signing subscription"
    " db database ssh smtp mail ftp redis mysql pg postgres mongo proxy admin root user registry"
)
_HINTS = _AMBIGUOUS | _words(
    "auth oauth bearer cred creds secrets sk ak pat dsn jwt pin otp salt sig signature sas session private login ugi"
)
_HINT_PARTS = ("passw", "secret", "credential", "apikey")
_QUALIFIERS = _words("read write ro rw prod dev test old new value str string plain b base")
# Before `token`, `key` or `pass`.
_TERMS_BEFORE = _words(
    "pad eos bos unk sep cls mask stop start end image video audio vision special placeholder initializer modifier"
    " instance class trigger prefix suffix blank think eot eod per max min first last next second single forward"
    " backward num metric monitor sort text label prompt response input output target source message messages question"
    " answer content column feature loss reward state data dataset cache json primary index group query"
)
_TERMS_AFTER = _words(
    "type mode method len length size count num id ids index idx level limit budget ratio rate prob weight dim"
    " path file dir sock name names list pattern metric field column memory loss acc accuracy"
)
_LABELS = _words(
    "name hostname id uuid tag project group exp experiment run model version commit sha hash revision branch"
    " addr address host hosts node nodelist endpoints devices dir path"
)
_PRIVATE_STARTS = (".env.", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_PRIVATE_ENDINGS = (
    *(".env", ".pem", ".key", ".p12", ".pfx", ".jks", ".keytab", ".ppk", ".password", ".passwd", ".secret", ".token"),
    "kaggle.json",
)
# A file that holds one secret, and is named for it.
_NAMED_FOR_A_SECRET = r"\.?(?:(?:hf|wandb|api|access|auth|github|openai|db)[-_]){0,2}(?:token|password|secret|api_?key)"
_NAMED_FOR_A_KEY = r"\.?(?:(?:hf|wandb|api|access|secret|openai)[-_]){1,2}key"
_PRIVATE_STEMS = _words(
    "netrc _netrc envrc pgpass pypirc npmrc htpasswd s3cfg boto git-credentials credentials secrets kubeconfig"
    " service-account service_account"
)
# Text with none of these holds no name with a hint that is worth a search.
HINTS_IN_TEXT = (
    *("key", "token", "pass", "secret", "auth", "cred", "login", "bearer", "cookie", "webhook", "pw", "ugi", "dsn"),
    *("_sk", "-sk", "_ak", "_pat", "curl"),
)


class Name(NamedTuple):
    hint: Hint
    # Its last word that is not a qualifier, as the `token` of `HF_TOKEN_WRITE`.
    last: str

    @property
    def is_label(self) -> bool:
        """Whether it names a run, a host or a version, whose values often have a random part."""
        return self.hint == "none" and self.last in _LABELS


@lru_cache(maxsize=4096)
def read_name(name: str) -> Name:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    while len(words) > 1 and words[-1] in _QUALIFIERS:
        words.pop()
    return Name(_hint(words), words[-1] if words else "")


def _hint(words: list[str]) -> Hint:
    if not any(map(_is_hint, words)):
        return "none"
    kind, last = ["", *words][-2:]
    if last in _TERMS_AFTER or (kind in _TERMS_BEFORE and last in ("token", "key", "keys", "pass")):
        return "term"
    is_strong = last.endswith(_SECRET_ENDINGS) or last == "ugi" or (last in _AMBIGUOUS and kind in _SERVICES)
    return "strong" if is_strong else "weak"


def _is_hint(word: str) -> bool:
    is_compound = word.endswith(("key", "pass", "pwd")) and word not in ("bypass", "lowpass", "highpass", "oldpwd")
    return word in _HINTS or is_compound or word.endswith(_SECRET_ENDINGS) or any(p in word for p in _HINT_PARTS)


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag or config key holds a token, key or password."""
    return read_name(name).hint == "strong"


def is_private_file(path: str, named_by: str = "") -> bool:
    """As `.env`, `.netrc`, a key, or the file of `--credentials`. No record holds its content."""
    name = path.rpartition("/")[2].lower()
    if name.startswith(_PRIVATE_STARTS) or name.endswith(_PRIVATE_ENDINGS) or "/.ssh/" in f"/{path}":
        return not name.endswith((".example", ".sample", ".template", ".pub"))
    stem, _, ending = name.lstrip(".").partition(".")
    if stem in _PRIVATE_STEMS and ending != "py":
        return True
    if re.fullmatch(rf"(?:{_NAMED_FOR_A_SECRET}|{_NAMED_FOR_A_KEY})(?:\.txt)?", name):
        return True
    return is_secret_name(re.sub(r"(?i)[-_](file|path|json)$", "", named_by))
