"""How fast a recorded run trained, by the probe's times of its last steps."""

from __future__ import annotations

from itertools import pairwise
from statistics import median
from typing import NamedTuple

from repro.probe.schema import Update
from repro.record.model import Run
from repro.record.streams import Rank, main_stream, ranks_of

# They also load, compile and tune.
_WARM_UP_STEPS = 3
# A smaller share of a step, a shorter time or fewer steps may be noise.
_LEAST_SHARE, _LEAST_SECONDS, _LEAST_STEPS = 0.2, 0.005, 10
_MOST_RANKS = 1024


class Speed(NamedTuple):
    step_seconds: float
    # As a share of that time. The host's wait may overlap a device's work, so it is an upper bound.
    data_wait: float
    slow_rank: int | None = None

    def __str__(self) -> str:
        slow = "" if self.slow_rank is None else f"; the other ranks seem to wait for rank {self.slow_rank}"
        return f"{self.step_seconds:.3g} s a step, {self.data_wait:.0%} of it waiting for data{slow}"


def _timed(rank: Rank) -> list[Update]:
    firsts = {update.step: update for update in reversed(rank.last_updates())}
    return [firsts[step] for step in sorted(firsts) if step >= min(_WARM_UP_STEPS, rank.stream.steps - 1)]


def speed_of(run: Run) -> Speed | None:
    stream = main_stream(run.first)
    updates = _timed(Rank(run.first, stream)) if stream else []
    if not stream or len(updates) < 2 or updates[-1].time <= updates[0].time:
        return None
    seconds = median(b.time - a.time for a, b in pairwise(updates))
    waited = sum(update.data_wait for update in updates[1:]) / (updates[-1].time - updates[0].time)
    is_telling = len(updates) >= _LEAST_STEPS and stream.world > 1
    slow_rank = _slow_rank(ranks_of(run, stream.launch)[:_MOST_RANKS], seconds) if is_telling else None
    return Speed(round(seconds, 5), round(min(1, waited), 3), slow_rank)


def _slow_rank(ranks: list[Rank], seconds: float) -> int | None:
    """The others wait in their backward passes, so the slow one has the shortest. Or it waits longest for its data."""
    timed = {rank.stream.rank: updates for rank in ranks if (updates := _timed(rank))}
    for lateness in (lambda update: -update.backward, lambda update: update.data_wait):
        own = sorted((median(map(lateness, updates)), rank) for rank, updates in timed.items())
        if len(own) > 1 and own[-1][0] - own[-2][0] > max(_LEAST_SHARE * seconds, _LEAST_SECONDS):
            return own[-1][1]
    return None


def slowdown_of(a: Run, b: Run) -> str | None:
    """The probe's own cost differs by its level."""
    streams = [main_stream(run.first) for run in (a, b)]
    if a.first.probe.level != b.first.probe.level or any(not one or one.steps < _LEAST_STEPS for one in streams):
        return None
    if not ((first := speed_of(a)) and (second := speed_of(b))):
        return None
    less, more = sorted((first.step_seconds, second.step_seconds))
    if more - less < max(_LEAST_SHARE * less, _LEAST_SECONDS):
        return None
    return (
        f"the second run is {'slower' if second.step_seconds == more else 'faster'}: {second}; the first took {first}"
    )
