"""Keyed digests of the files that hold a secret, whose plain digests would let a reader test guesses."""

from __future__ import annotations

import copy
import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from repro.masking.secrets import mask_source
from repro.record.objects import digest_of
from repro.record.secret_digests import Key

# Every record has at least so many digits of a plain digest.
_DIGITS = 16
# Of a file that the snapshot lacks, a larger one has too much that a guess would have to match.
_SEARCHED_BYTES = 1 << 14
PRIVATE = "private"


class KeyedDigest(NamedTuple):
    keyed: str
    # Empty where the store had no key.
    key_id: str
    # Of the file with its secrets masked, which any two records can compare. Or else `PRIVATE`.
    public: str

    def __str__(self) -> str:
        return "~".join(self)

    @classmethod
    def of(cls, plain: str, public: str, key: Key | None) -> KeyedDigest:
        return cls(key.digest(plain[:_DIGITS]) if key else "", key.id if key else "", public[:_DIGITS])

    @classmethod
    def parsed(cls, digest: object) -> KeyedDigest | None:
        parts = str(digest).split("~")
        return cls(*parts) if len(parts) == len(cls._fields) else None


def public_part(digest: str) -> str:
    keyed = KeyedDigest.parsed(digest)
    return keyed.public if keyed else digest


def masked_digest(path: str, secrets: Collection[str]) -> str | None:
    """Return the digest of a small text file without its secrets, if it has any."""
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _SEARCHED_BYTES:
            with open(path, "rb") as file:
                text = os.fsdecode(file.read(_SEARCHED_BYTES))
            if "\0" not in text and (masked := mask_source(text, path, secrets)) != text:
                return digest_of(os.fsencode(masked))
    return None


def with_keyed_digests(
    provenance: Mapping[str, Any], public_digest: Callable[[str], str | None], key: Key | None
) -> dict[str, Any]:
    """`public_digest` gives None for the path of a file that holds no secret."""
    shown = copy.deepcopy(dict(provenance))

    def replace_in(digests: dict[str, str], folder: str) -> bool:
        public = {name: public_digest(os.path.join(folder, name)) for name in digests if digests[name] != "deleted"}
        digests |= {name: str(KeyedDigest.of(digests[name], one, key)) for name, one in public.items() if one}
        return any(public.values())

    code = shown.get("code") or {}
    replace_in(code.get("changed") or code.get("sources") or {}, code.get("root", ""))
    for entry in _with_digests(shown):
        if "files" not in entry:
            public = public_digest(entry["path"])
        elif replace_in(entry["files"], entry["path"]):
            members = sorted((name, public_part(digest)) for name, digest in entry["files"].items())
            public = hashlib.sha256(ascii(members).encode()).hexdigest()
        else:
            public = None
        if public:
            entry["digest"] = str(KeyedDigest.of(entry["digest"], public, key))
    return shown


def _with_digests(provenance: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for part in ("inputs", "observed"):
        yield from (entry for entry in provenance.get(part, {}).values() if "digest" in entry)
