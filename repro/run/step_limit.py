"""Telling when a run has trained enough steps, by watching it, so that its flags and its schedule stay as they are."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from repro.launch.job import Job, job_of
from repro.metrics.extraction import from_event_files
from repro.metrics.logs.reader import LogReader
from repro.metrics.points import Points, step_count
from repro.plan import Launch
from repro.probe.options import LONGEST_SECONDS
from repro.run.observer import RunOptions
from repro.run.ranks import Progress

_MOST_DETAILED_STEPS = 50
_FEW_LOGGED, _ENOUGH_LOGGED = 5, 2000
_LOOK_SECONDS, _EVENT_FILE_SECONDS = 0.1, 2
# The probe's count and the log are this far apart at the most.
_LAG_SECONDS = 0.75


class StepLimit:
    def __init__(
        self,
        steps: int | None,
        pattern: str | None,
        only_event_files: bool,
        inner: Callable[[Launch], Launch] | None,
        environ: Mapping[str, str],
    ) -> None:
        self._steps, self._only_event_files, self._inner, self._environ = steps, only_event_files, inner, environ
        self._reader = LogReader(pattern, only_losses=True)
        self.jobs: list[Job] = []
        self._started = self._looked = self._searched = self._advanced = time.time()
        self._seen: Progress | None = None
        self._logged_while_seen = 0
        self._finds_its_end = False

    def applied_to(self, options: RunOptions, by_the_probe: bool = True) -> RunOptions:
        """With `by_the_probe`, logged steps count only where the probe sees none."""
        probe = options.probe._replace(steps=self._steps if by_the_probe else None)
        self._finds_its_end = probe.finds_its_end
        if self._steps:
            probe = probe._replace(detailed_steps=max(probe.detailed_steps, min(self._steps, _MOST_DETAILED_STEPS)))
        return replace(options, adjust=self.adjust, is_enough=self.is_enough, probe=probe)

    def adjust(self, launch: Launch) -> Launch:
        launch = self._inner(launch) if self._inner else launch
        self.jobs.append(job_of(launch, self._environ))
        return launch

    def is_enough(self, output: bytes, seen: Progress | None) -> bool:
        """One step more shows that every rank has printed the last one. `seen` is what the probe has counted."""
        if not (self._steps or self._finds_its_end):
            return False
        self._reader.feed(output)
        if (now := time.time()) - self._looked < _LOOK_SECONDS:
            return False
        self._looked, points = now, Points.of([]) if self._only_event_files else self._reader.points()
        if not points and now - self._searched > _EVENT_FILE_SECONDS:
            self._searched, points = now, from_event_files(self.jobs, self._started)
        logged = step_count(points)
        if not self._steps:
            return not seen and self._has_logged_long_enough(logged, now)
        if not seen:
            return logged > self._steps
        if seen != self._seen:
            self._seen, self._advanced = seen, now
        if now - self._advanced < _LAG_SECONDS:
            self._logged_while_seen = logged
        # The replay of a captured graph runs no hook.
        unseen = logged - self._logged_while_seen
        return unseen > 1 and min(logged, seen.steps + unseen) > self._steps

    def _has_logged_long_enough(self, logged: int, now: float) -> bool:
        """It is for a trainer whose steps the probe cannot see."""
        self._advanced = self._advanced if logged else now
        return logged >= _ENOUGH_LOGGED or (logged > _FEW_LOGGED and now - self._advanced > LONGEST_SECONDS)


def limited(options: RunOptions, steps: int, environ: Mapping[str, str]) -> RunOptions:
    return StepLimit(steps, None, False, options.adjust, environ).applied_to(options)
