"""Comparing the digests of files where one or both are keyed."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from repro.record.keyed_files import PRIVATE, KeyedDigest
from repro.record.model import Record
from repro.record.secret_digests import Key

Provenance = Mapping[str, Mapping[str, Any]]


class Matched(NamedTuple):
    # The second provenance, with the first one's digest wherever a file is not known to differ.
    second: Provenance
    # The files that were compared without their secrets, and those that could not be compared.
    without_secrets: list[str]
    unknown: list[str]


def keys_of(*records: Record) -> list[Key]:
    """Return the user's keys in the stores that hold these records."""
    folders = (Path(one.folder).absolute().parent.parent for one in records if isinstance(one.folder, str))
    return [key for folder in folders if (key := Key.read(folder / "keys"))]


def matched(a: Provenance, b: Provenance, keys: Sequence[Key]) -> Matched:
    result = Matched(copy.deepcopy(b), [], [])
    for name, first, digests, place in _pairs(a, result.second):
        second = digests[place]
        left, right = KeyedDigest.parsed(first), KeyedDigest.parsed(second)
        if left and right:
            if left.key_id and left.key_id == right.key_id:
                is_same = left.keyed == right.keyed
            elif is_same := left.public == right.public:
                result.without_secrets.append(name)
        elif (keyed := left or right) and "deleted" not in (first, second):
            key = next((key for key in keys if key.id == keyed.key_id), None)
            is_same = not key or KeyedDigest.of(second if left else first, keyed.public, key) == keyed
            if not key:
                (result.without_secrets if keyed.public == PRIVATE else result.unknown).append(name)
        else:
            continue
        if is_same:
            digests[place] = first
    return result


def _pairs(a: Provenance, b: Provenance) -> Iterator[tuple[str, str, dict[str, str], str]]:
    """Yield each file that both have: its name, its first digest, and the mapping and the key of its second."""

    def of_names(first: Any, second: Any, prefix: str = "") -> Iterator[tuple[str, str, dict[str, str], str]]:
        if isinstance(first, dict) and isinstance(second, dict):
            yield from ((f"{prefix}{name}", str(first[name]), second, name) for name in first if name in second)

    for part in ("changed", "sources"):
        yield from of_names((a["code"] or {}).get(part), (b["code"] or {}).get(part))
    for part in ("inputs", "observed"):
        for name, first in (a.get(part) or {}).items():
            second = (b.get(part) or {}).get(name, {})
            if "digest" in first and "digest" in second:
                yield name, str(first["digest"]), second, "digest"
                yield from of_names(first.get("files"), second.get("files"), f"{name}/")
