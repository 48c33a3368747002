"""The silent faults and the speed of a recorded run, for `repro show`, the report and the end of a run."""

from __future__ import annotations

import statistics
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from repro.analysis.rules.finding import Finding
from repro.analysis.rules.search import search
from repro.record.model import Run
from repro.record.streams import Rank, main_stream
from repro.settings import load_settings

# They also load, compile and tune.
_WARM_UP_STEPS = 3


class Speed(NamedTuple):
    step_seconds: float
    # As a share of that time. The host's wait may overlap a device's work, so it is an upper bound.
    data_wait: float


def findings_of(run: Run) -> list[Finding]:
    if not (run.first.probe.streams or run.first.probe.before_a_step):
        return []
    ignored = [code.lower() for code in load_settings(Path(run.summary["workdir"] or ".")).ignore]
    return list(search(run, ignored).found)


def speed_of(run: Run) -> Speed | None:
    """Return it for the first rank's last steps."""
    if not (stream := main_stream(run.first)):
        return None
    firsts = {update.step: update for update in reversed(Rank(run.first, stream).last_updates())}
    updates = [firsts[step] for step in sorted(firsts) if step >= min(_WARM_UP_STEPS, stream.steps - 1)]
    if len(updates) < 2 or updates[-1].time <= updates[0].time:
        return None
    waited = sum(update.data_wait for update in updates[1:]) / (updates[-1].time - updates[0].time)
    return Speed(round(statistics.median(b.time - a.time for a, b in pairwise(updates)), 5), round(min(1, waited), 3))
