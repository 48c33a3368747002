"""Comparing the values that two records hold only as digests."""

from __future__ import annotations

from collections.abc import Iterator

from repro.masking.secrets import MASK
from repro.record.secret_digests import Digests, Withheld


def differing(a: Digests, b: Digests) -> Iterator[tuple[Withheld, str, str]]:
    """A value that only one side has shows in the visible part."""
    for name in a.values if a.key_id and a.key_id == b.key_id else ():
        if b.values.get(name, a.values[name]) != a.values[name]:
            yield name, *(f"{MASK} (digest {side.values[name][:8]})" for side in (a, b))  # type: ignore[misc]


def incomparable(a: Digests, b: Digests) -> list[Withheld]:
    return [] if a.key_id and a.key_id == b.key_id else [name for name in a.values if name in b.values]
