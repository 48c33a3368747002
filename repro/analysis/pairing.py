"""Telling which tensor of one run is which of the other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from repro.record.steps import Fingerprints


class Mismatch(NamedTuple):
    # The first run's names of the tensors that differ. It is [""] where their names are not known.
    differing: list[str]
    # Those that only one run has.
    unmatched: list[str]


def paired_names(a: Mapping[str, object], b: Mapping[str, object]) -> dict[str, str]:
    """Return the second run's name for each of the first. The values are sizes, and a renamed layer keeps its place."""
    if a.keys() != b.keys() and list(a.values()) == list(b.values()) and _keep_their_order(list(a), list(b)):
        return dict(zip(a, b, strict=True))
    pairs = {name: name for name in a if name in b}
    left, right = [name for name in a if name not in b], [name for name in b if name not in a]
    if [a[name] for name in left] == [b[name] for name in right]:
        pairs.update(zip(left, right, strict=True))
    return {name: pairs[name] for name in a if name in pairs}


def _keep_their_order(a: Sequence[str], b: Sequence[str]) -> bool:
    shared = set(a) & set(b)
    return [name for name in a if name in shared] == [name for name in b if name in shared]


def mismatch_of(a: Fingerprints, b: Fingerprints) -> Mismatch:
    if a.is_same_as(b):
        return Mismatch([], [])
    if a.are_combined or b.are_combined:
        return Mismatch([""], [])
    x, y = a.by_name(), b.by_name()
    shapes = ({one.name: tuple(one.shape) for one in side.tensors} for side in (a, b))
    pairs = paired_names(*shapes)
    differing = [name for name, other in pairs.items() if x.get(name) != y.get(other)]
    matched = set(pairs.values())
    return Mismatch(
        differing, [*(name for name in x if name not in pairs), *(name for name in y if name not in matched)]
    )
