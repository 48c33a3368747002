"""Comparing the weights that no optimizer updates: frozen ones, averages, and those that are updated by hand."""

from __future__ import annotations

from repro.analysis.pairing import paired_names
from repro.analysis.verdict import Coverage, Difference, Part, What
from repro.messages import some
from repro.probe.schema import ABSENT
from repro.record.steps import Kind, Step


class OtherWeights:
    """One counts if it lies in a trained model, or if it moves. A model that is never used may hold anything."""

    def __init__(self) -> None:
        self._last: tuple[dict[str, str], dict[str, str]] = ({}, {})
        self._moved: tuple[set[str], set[str]] = (set(), set())
        self._first_differed: dict[str, int] = {}
        self._matched: tuple[set[str], set[str]] = (set(), set())
        self._agreeing_text: str | None = None
        self._has_compared = self._are_unnamed = False

    @property
    def coverage(self) -> Coverage:
        if unmatched := [
            name for own, matched in zip(self._moved, self._matched, strict=True) for name in own - matched
        ]:
            return Coverage.without(f"only one run has {some(sorted(unmatched), 3)}", Part.OTHER_WEIGHTS)
        if self._are_unnamed:
            return Coverage.without("the stream has grown too long to name them", Part.OTHER_WEIGHTS)
        if self._first_differed:
            names = some(list(self._first_differed), 3)
            return Coverage.without(f"the runs differ in {names}, which neither changes", Part.OTHER_WEIGHTS)
        return Coverage.of(Part.OTHER_WEIGHTS) if self._has_compared else Coverage()

    def difference(self, x: Step, y: Step) -> Difference | None:
        a, b = x.fingerprints(Kind.OTHER), y.fingerprints(Kind.OTHER)
        if not (a and b and (a.tensors or b.tensors)) or a.text == b.text == self._agreeing_text:
            return None
        if a.are_combined or b.are_combined:
            self._are_unnamed |= not a.is_same_as(b)
            return None
        self._agreeing_text = a.text if a.text == b.text else None
        sides = [{name: one for name, one in own.by_name().items() if ABSENT not in one.split()} for own in (a, b)]
        for last, moved, own in zip(self._last, self._moved, sides, strict=True):
            moved.update(name for name, digest in own.items() if _differ(last.get(name), digest))
            last.update(own)
        pairs = paired_names(*({one.name: tuple(one.shape) for one in own.tensors} for own in (a, b)))
        pairs = {name: other for name, other in pairs.items() if name in sides[0] and other in sides[1]}
        self._matched[0].update(pairs), self._matched[1].update(pairs.values())  # type: ignore[func-returns-value]
        self._has_compared |= bool(pairs)
        for name in (name for name, other in pairs.items() if _differ(sides[0][name], sides[1][other])):
            self._first_differed.setdefault(name, max(x.number, y.number))
        shipped = {one.tensor.name for one in x.others if one.is_in_a_trained_model}
        counting = shipped | self._moved[0] | {name for name, other in pairs.items() if other in self._moved[1]}
        names = [name for name in self._first_differed if name in counting]
        return Difference(What.OTHER_WEIGHTS, self._first_differed[names[0]], names=names) if names else None


def _differ(a: str | None, b: str) -> bool:
    """Each is the fingerprints of all the models that have a tensor of one name. One of them may have been dropped."""
    return a is not None and a != b and len(a.split()) == len(b.split())
