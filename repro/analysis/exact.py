"""Where two runs part, by the probe's fingerprints."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from repro.analysis.other_weights import OtherWeights
from repro.analysis.pairing import mismatch_of, paired_names
from repro.analysis.verdict import Coverage, Difference, Outcome, Part, Verdict, What
from repro.messages import some
from repro.record.model import Record, Run
from repro.record.steps import Kind, Step
from repro.record.streams import Rank, ranks_of, steps_in, streams_of

_FLOAT_DIGITS = 9
_KINDS = {
    Kind.INITIAL: (What.INITIAL, None),
    Kind.GRADIENT: (What.GRADIENT, Part.GRADIENT),
    Kind.PARAMETER: (What.PARAMETER, Part.PARAMETER),
    Kind.OPTIMIZER: (What.OPTIMIZER, Part.OPTIMIZER),
    Kind.BUFFER: (What.BUFFER, Part.BUFFER),
}
OF_THE_PROBE = (Part.GRADIENT, Part.PARAMETER, Part.OPTIMIZER)
_UNSEEN = {
    Part.LOSS: "the probe saw none",
    Part.GRADIENT: "the probe saw none",
    Part.PARAMETER: "no update was seen",
    Part.OPTIMIZER: "the probe saw no optimizer",
}


class Span(NamedTuple):
    """Which steps of two runs are compared."""

    # How many more the second had behind it at its start.
    ahead: int = 0
    # For each run, whether it may end before the other.
    may_end: tuple[bool, bool] = (False, False)
    most: int | None = None
    launch: int | None = None

    def pairs(self, a: Iterator[Step], b: Iterator[Step]) -> Iterator[tuple[Step | None, Step | None]]:
        pairs = zip_longest(islice(a, max(0, self.ahead), None), islice(b, max(0, -self.ahead), None))
        for x, y in islice(pairs, self.most):
            if (x is None and self.may_end[0]) or (y is None and self.may_end[1]):
                return
            yield x, y


class _Compared(NamedTuple):
    steps: int
    coverage: Coverage
    difference: Difference | None = None


def compare_steps(a: Run, b: Run, span: Span) -> Verdict:
    """Both must have fingerprints."""
    left, right = _shared_launches(ranks_of(a, span.launch), ranks_of(b, span.launch), span)
    if not (left and right):
        return Verdict(Outcome.NO_LOSSES, "probe", reason="a run took no step")
    if sorted(one.stream.rank for one in left) != sorted(one.stream.rank for one in right):
        difference = Difference(What.RANKS, values=(str(len(left)), str(len(right))))
        return Verdict(Outcome.DIFFERS, "probe", difference, digits=_FLOAT_DIGITS)
    every = list(_of_each_rank(left, right, span, bool(a.first.summary.get("overlapped"))))
    steps = max(one.steps for one in every)
    found = [(rank.stream.launch, one.difference) for rank, one in zip(left, every, strict=True) if one.difference]
    if found:
        launch, first = min(found, key=lambda pair: (pair[0], pair[1].step, pair[1].what.order))
        first = first._replace(launch=launch if left[0].stream.launch != left[-1].stream.launch else None)
        outcome = Outcome.NAN if first.what is What.NOT_FINITE else Outcome.DIFFERS
        return Verdict(outcome, "probe", first, steps=_shared_steps(left, right, span), digits=_FLOAT_DIGITS)
    coverage = _of_all_ranks(every)
    if not coverage.compared:
        later = f"the runs share no step: one ends before the other's first, which is {abs(span.ahead) + 1}"
        return Verdict(Outcome.NO_LOSSES, "probe", reason=later if span.ahead else "the probe saw nothing to compare")
    return Verdict(
        Outcome.IDENTICAL,
        "probe",
        coverage=coverage,
        steps=steps,
        span=(abs(span.ahead) + 1, abs(span.ahead) + steps) if span.ahead else None,
        digits=_FLOAT_DIGITS,
        ranks=(len({one.stream.rank for one in left}), left[0].stream.world),
    )


def _shared_steps(left: Sequence[Rank], right: Sequence[Rank], span: Span) -> int:
    lengths = [max(one.stream.steps for one in side) for side in (left, right)]
    return min(lengths[0] - max(0, span.ahead), lengths[1] - max(0, -span.ahead), span.most or max(lengths))


def _shared_launches(left: list[Rank], right: list[Rank], span: Span) -> tuple[list[Rank], list[Rank]]:
    """A run that was cut lacks its later launches."""
    ends = [
        side[-1].stream.launch for side, may_end in zip((left, right), span.may_end, strict=True) if side and may_end
    ]
    last = min(ends, default=math.inf)
    return [one for one in left if one.stream.launch <= last], [one for one in right if one.stream.launch <= last]


def _of_all_ranks(every: Sequence[_Compared]) -> Coverage:
    """Of a pipeline, only the last stage has a loss."""
    coverage = Coverage()
    for one in every:
        coverage |= one.coverage
    unseen = {part: why for part, why in _UNSEEN.items() if part not in coverage.compared}
    return coverage | Coverage(not_compared=unseen)


def _of_each_rank(left: list[Rank], right: list[Rank], span: Span, may_be_reordered: bool) -> Iterator[_Compared]:
    """Launches that ran side by side may have started in another order."""
    unmatched = list(right)
    for rank in left:
        others = [other for other in unmatched if other.stream.rank == rank.stream.rank]
        own = span if rank.stream.launch == left[-1].stream.launch else span._replace(may_end=(False, False))
        found = [_compared(rank, other, own) for other in (others if may_be_reordered else others[:1])]
        at = next((at for at, one in enumerate(found) if not one.difference), 0)
        unmatched.remove(others[at])
        yield found[at]


def _compared(left: Rank, right: Rank, span: Span) -> _Compared:
    is_same_version = left.stream.fingerprint == right.stream.fingerprint
    comparing = _Comparing(is_resumed=bool(span.ahead), has_same_fingerprints=is_same_version)
    # Two releases may have counted steps differently, but they saw the same backward passes.
    sides = (one.steps() if is_same_version else filter(_has_a_loss, one.steps()) for one in (left, right))
    steps, difference = 0, None
    for x, y in span.pairs(*sides):
        if not (x and y):
            lengths = str(left.stream.steps), str(right.stream.steps)
            difference = Difference(What.LENGTH, steps + 1, values=lengths)
            break
        is_last = x.number == left.stream.steps or y.number == right.stream.steps
        # A kill may come between two updates of a step.
        if is_last and any(span.may_end) and len(x.changes) != len(y.changes):
            break
        if difference := comparing.difference(x, y):
            difference = difference._replace(rank=left.stream.rank)
            break
        steps += 1
    return _Compared(steps, comparing.coverage, difference)


def _has_a_loss(step: Step) -> bool:
    return bool(step.losses) and not step.is_skipped


class _Comparing:
    """The steps of one rank in two runs."""

    def __init__(self, is_resumed: bool, has_same_fingerprints: bool) -> None:
        self._is_resumed, self._has_same_fingerprints = is_resumed, has_same_fingerprints
        self._others = OtherWeights()
        self._compared: set[Part] = set()
        self._not_compared: dict[Part, str] = {}
        # A loader may read ahead, so batches are compared as a stream. One that changes no result is no difference.
        self._ahead: tuple[list[str], list[str]] = ([], [])
        self._have_batches_differed = False

    @property
    def coverage(self) -> Coverage:
        return Coverage.of(*self._compared) | Coverage(not_compared=self._not_compared) | self._others.coverage

    def difference(self, x: Step, y: Step) -> Difference | None:
        number = max(x.number, y.number)
        if broken := [loss for loss in (*x.losses, *y.losses) if not math.isfinite(loss)]:
            return Difference(What.NOT_FINITE, number, values=(repr(broken[0]), ""))
        found = min(self._differences(x, y), key=lambda one: one.what.order, default=None)
        if not found:
            return None
        if self._have_batches_differed and found.what in (What.LOSS, What.GRADIENT):
            found = Difference(What.BATCH)
        if found.step:
            return found
        return found._replace(step=number, losses=(sum(x.losses), sum(y.losses)) if x.losses and y.losses else None)

    def _differences(self, x: Step, y: Step) -> Iterator[Difference]:
        if x.losses != y.losses:
            yield Difference(What.LOSS)
        if x.losses:
            self._compared.add(Part.LOSS)
        if not self._has_same_fingerprints:
            self._not_compared = dict.fromkeys(OF_THE_PROBE, "two releases of repro made their fingerprints")
            return
        self._note_batches(x, y)
        if x.rates != y.rates and set(x.rates) != set(y.rates):
            pairs = [pair for pair in zip(x.rates, y.rates, strict=False) if pair[0] != pair[1]]
            yield Difference(What.RATE, values=(f"{pairs[0][0]:.9g}", f"{pairs[0][1]:.9g}") if pairs else None)
        for kind, (what, part) in _KINDS.items():
            if names := self._differing(x, y, kind, part):
                yield Difference(what, names=names)
        if x.has_optimizer and y.has_optimizer:
            self._compared.add(Part.OPTIMIZER)
        if any(state.settings is not None for state in (*x.states, *y.states)):
            yield from islice(differing_settings(x, y), 1)
        if found := self._others.difference(x, y):
            yield found

    def _differing(self, x: Step, y: Step, kind: Kind, part: Part | None) -> list[str]:
        a, b = x.fingerprints(kind), y.fingerprints(kind)
        if not (a and b):
            return []
        differing, unmatched = mismatch_of(a, b)
        if part and unmatched:
            self._not_compared.setdefault(part, f"only one run has {some(unmatched, 3)}")
        # With no optimizer, the parameters are read before the update.
        elif part and a.has_any and (x.has_optimizer or x.number > 1 or kind is not Kind.PARAMETER):
            self._compared.add(part)
        return differing

    def _note_batches(self, x: Step, y: Step) -> None:
        for pending, step in zip(self._ahead, (x, y), strict=True):
            # A resumed run may first read the batches that it skips.
            pending += step.batches[-1:] if self._is_resumed else step.batches
        shared = min(map(len, self._ahead))
        self._have_batches_differed |= self._ahead[0][:shared] != self._ahead[1][:shared]
        del self._ahead[0][:shared], self._ahead[1][:shared]


def differing_settings(x: Step, y: Step) -> Iterator[Difference]:
    """Give each setting that both optimizers have, and that differs, with the parameters that it is for."""
    a, b = x.settings_by_name(), y.settings_by_name()
    found: dict[tuple[str, float, float], list[str]] = {}
    for name, other in paired_names(dict.fromkeys(a), dict.fromkeys(b)).items():
        for setting, value in a[name].items():
            if repr(b[other].get(setting, value)) != repr(value):
                found.setdefault((setting, value, b[other][setting]), []).append(name)
    for (setting, first, second), names in found.items():
        yield Difference(What.SETTING, names=names, label=setting, values=(f"{first:.9g}", f"{second:.9g}"))


def differing_generators(a: Record, b: Record, steps: int) -> list[str]:
    """Return the global ones that both runs used in their first `steps`, and that were in different states."""
    found: dict[str, None] = {}
    for left, right in zip(streams_of(a), streams_of(b), strict=False):
        for _, x, y in zip(range(steps), steps_in(a, left), steps_in(b, right), strict=False):
            for name, state in x.rng.items():
                if state not in (y.rng.get(name), left.rng.get(name)):
                    found[name] = None
    return list(found)
