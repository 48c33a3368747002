"""How likely it is that runs agreed by chance, as those of a trainer with a race may."""

from __future__ import annotations

from collections.abc import Collection
from itertools import permutations
from math import comb


def chance_of(outcomes: Collection[int], first: int, second: int = 0) -> float:
    """Return the chance that `first` runs share one outcome, and `second` more another, if the pins did not matter.

    `outcomes` has how often each outcome came in all runs. Then each way to deal them out to the runs is as likely.
    """
    total = sum(outcomes)
    ways = sum(comb(a, first) * comb(b, second) for a, b in permutations(outcomes, 2))
    if not second:
        ways = sum(comb(count, first) for count in outcomes)
    return ways / (comb(total, first) * comb(total - first, second))
