"""Watching a run for a stall, a slow step and a NaN, and answering `repro stacks`."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from repro import messages
from repro.probe.options import MOST_SKIPPED_STEPS
from repro.record.resources import RESOURCES
from repro.record.stack_requests import STACKS, is_requested
from repro.run.counters import Counters
from repro.run.ranks import Beat, Ranks
from repro.run.recording.recorder import Recorder
from repro.run.resources import Resources

if TYPE_CHECKING:
    from repro.metrics.logs.reader import LogReader

_LOOK_SECONDS, _SAMPLE_SECONDS, _SUSPENDED_SECONDS = 0.25, 1, 10
# A step is slow if it takes so many times the usual one, and at least so long.
_SLOW_TIMES, _SLOW_SECONDS, _LEAST_STEPS = 20, 10, 4


class Alarm(NamedTuple):
    # "stalled" or "nan".
    reason: str
    told: str
    step: int | None = None


class Watch:
    def __init__(
        self,
        ranks: Ranks,
        recorder: Recorder | None,
        timeout: float | None,
        stops_on_nan: bool,
        real: Callable[[str], str],
    ) -> None:
        self.ranks, self._recorder, self._timeout, self._real = ranks, recorder, timeout, real
        self._resources: Resources | None = None
        self._heard = self._progressed = time.time()
        self._looked = self._sampled = 0.0
        self._beats: list[Beat] = []
        self._has_warned, self._counters = False, Counters()
        self._losses: LogReader | None = None
        self._losses_seen, self._lock = 0, threading.Lock()
        if stops_on_nan:
            from repro.metrics.logs.reader import LogReader

            self._losses = LogReader(only_losses=True)

    def hear(self, output: bytes) -> None:
        """No output stands for a time that is not a stall, as when the run was suspended."""
        self._heard = time.time()
        if not output:
            self._progressed = self._heard
        self._counters.hear(output)
        if self._losses:
            with self._lock:
                self._losses.feed(output)

    def look(self) -> Alarm | None:
        """Called several times a second."""
        if (now := time.time()) - self._looked < _LOOK_SECONDS:
            return None
        # A scheduler may have suspended us with the job.
        if now - self._looked > _SUSPENDED_SECONDS:
            self.hear(b"")
        if self._counters.has_advanced():
            self._progressed = self._heard
        self._looked, had_beats, self._beats = now, bool(self._beats), self.ranks.beats()
        if had_beats != bool(self._beats):
            self._progressed = max(self._progressed, self._heard)
        if now - self._sampled > _SAMPLE_SECONDS:
            self._sampled, self._resources = now, self._resources or Resources()
            self._resources.sample(self.ranks.living())
        if self._recorder and self._recorder.folder and is_requested(self._recorder.folder):
            self.save_stacks("asked")
        # With no beats, a quiet trainer would seem to have stalled.
        return self.nan() or (self._stall(now) if self.ranks.is_intact else None)

    def _stall(self, now: float) -> Alarm | None:
        last = (
            max([self._progressed, *(beat.time for beat in self._beats)])
            if self._beats
            else max(self._heard, self._progressed)
        )
        if self._timeout and now - last > self._timeout:
            is_silent = now - self._heard > self._timeout
            return Alarm(
                "stalled", f"no {'output' if is_silent else 'step'} for {self._timeout:g} s, the --stall-timeout"
            )
        usual = max((beat.usual_seconds for beat in self._beats if beat.step >= _LEAST_STEPS), default=0)
        if (
            usual
            and not self._timeout
            and not self._has_warned
            and now - last > max(_SLOW_SECONDS, _SLOW_TIMES * usual)
        ):
            self._has_warned = True
            self.save_stacks("slow")
            saved = (
                f"; the ranks' stacks are saved, and `repro stacks {self._recorder.id}` shows them"
                if self._recorder
                else ""
            )
            step = max(beat.step for beat in self._beats) + 1
            messages.warn(
                f"step {step} has taken {now - last:.0f} s so far, and a usual one takes {usual:.2g} s{saved}"
            )
        return None

    def nan(self) -> Alarm | None:
        if not self._losses:
            return None
        beats = self.ranks.last_beats.values()
        step = min((beat.nan_step for beat in beats if beat.nan_step), default=None)
        with self._lock:
            needed = MOST_SKIPPED_STEPS if any(beat.has_scaler for beat in beats) else 1
            values = self._losses.losses_from(max(0, self._losses_seen - needed + 1))
            if any(not any(map(math.isfinite, values[at : at + needed])) for at in range(len(values) - needed + 1)):
                points = self._losses.points()
                logged = next((one.step for one in points if not math.isfinite(one.value)), None)
                step = min((one for one in (step, logged) if one is not None), default=None)
            self._losses_seen = max(0, self._losses_seen - needed + 1) + len(values)
        return (
            None
            if step is None
            else Alarm("nan", f"the loss is not finite at step {step}, and --stop-on-nan is set", step)
        )

    def save_stacks(self, reason: str) -> None:
        processes = self.ranks.stacks(is_condemned=reason == "stalled")
        for frame in (frame for process in processes for frame in process["frames"]):
            frame[0] = self._real(frame[0])
        if self._recorder:
            self._recorder.add_document(STACKS, {"time": time.time(), "reason": reason, "processes": processes})

    def save_resources(self, workdir: str) -> None:
        if self._recorder and self._resources:
            written = dict.fromkeys([*self._recorder.last_written(), workdir])
            self._recorder.add_document(RESOURCES, self._resources.as_document(written))
