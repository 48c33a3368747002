"""A rate that stays 0 while the training goes on."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from repro.analysis.rules.finding import Finding, NotApplicable
from repro.analysis.rules.observed import Observed
from repro.probe.schema import Update

# A schedule may reach 0 a little before the end, by the rounding of its length.
_LEAST_STEPS, _LEAST_SHARE = 3, 0.02
_FIX = "give the schedule the training's true number of steps, and step it once for each step of the optimizer"
_FIX_OF_NO_RATE = "check the rate that the optimizer is given, and that the schedule is stepped out of its warm-up"


def find(observed: Observed) -> Finding | None:
    rank = observed.first_rank
    updates = [update for update in rank.last_updates() if update.lr]
    if not updates:
        raise NotApplicable("the probe saw no learning rate")
    resting = list(takewhile(lambda update: max(update.lr) <= 0, reversed(updates)))
    if not resting:
        return None
    first, last, is_all = resting[-1].step, resting[0].step, len(resting) == len(updates)
    if last - first + 1 < max(_LEAST_STEPS, 0 if is_all else _LEAST_SHARE * last):
        return None
    has_had_a_rate = not is_all or _has_a_rate([step.first for step in observed.steps_of(rank)])
    # A warm-up by epochs may not have begun yet.
    if not has_had_a_rate and observed.was_cut:
        return None
    since = f"{first} or before" if is_all and first > 1 else first
    return Finding(
        f"the learning rate is 0 from step {since}, while the training goes on",
        _FIX if has_had_a_rate else _FIX_OF_NO_RATE,
        f"the last {last - first + 1} of {last} steps have a rate of {min(max(one.lr) for one in resting):g}",
        step=first,
        rank=rank.stream.rank,
    )


def _has_a_rate(updates: Sequence[Update]) -> bool:
    return any(max(update.lr, default=0) > 0 for update in updates)
