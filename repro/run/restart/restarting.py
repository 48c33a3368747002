"""Starting a failed launch again, where the run's options allow that."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from repro.errors import ReproError
from repro.plan import Launch
from repro.probe.options import Options
from repro.record.model import Record
from repro.run.probing import Probing
from repro.run.ranks import Ranks
from repro.run.recording.recorder import Recorder


class Failed(NamedTuple):
    """A launch that has ended with a failure, or has stalled."""

    launch: Launch
    number: int
    # None for a stall.
    status: int | None
    # With what the probe has seen of it so far, and where in the log this attempt began.
    record: Record
    log_offset: int


class Restart(NamedTuple):
    launch: Launch
    # What changes in the probe's options.
    steps_before: int
    checkpoint: str
    told: str


# Gives the launch that goes on from a checkpoint, or says why there is none.
Restarter = Callable[[Failed], Restart | str]


class Restarts:
    def __init__(
        self, restarter: Restarter, recorder: Recorder, probing: Probing, ranks: Ranks, tell: Callable[[str], None]
    ) -> None:
        self._restarter, self._recorder, self._probing, self._ranks, self._tell = (
            restarter,
            recorder,
            probing,
            ranks,
            tell,
        )
        # By a launch's number: it as it first started, and the restart that its stall has brought about.
        self.launches: dict[int, Launch] = {}
        self._after_a_stall: dict[int, Restart] = {}
        self._attempts: dict[int, int] = {}

    def end_a_stall(self) -> bool:
        """Whether it has killed the launch's processes, for the launch to start again."""
        numbers = {process.launch for process in self._ranks.living()}
        if len(numbers) != 1 or not (restart := self._asked(number := numbers.pop(), None)):
            return False
        self._after_a_stall[number] = restart
        self._ranks.kill()
        return True

    def after_a_failure(self, number: int, status: int) -> tuple[Launch, Options] | None:
        """The launch to start, and its probe's options."""
        has_stalled = number in self._after_a_stall
        if not (restart := self._after_a_stall.pop(number, None) or self._asked(number, status)):
            return None
        self._attempts[number] = attempt = self._attempts.get(number, 0) + 1
        self._tell(f"restart {attempt}, after {'a stall' if has_stalled else 'a killed process'}, {restart.told}")
        self._ranks.living()
        reached = max((beat.step for beat in self._ranks.last_beats.values()), default=0)
        self._ranks.last_beats.clear()
        facts = {"time": time.time(), "after": "stall" if has_stalled else "kill", "steps_before": restart.steps_before}
        self._recorder.add_restart(number, {**facts, "steps_reached": reached})
        options = self._probing.options.for_launch(number)._replace(attempt=attempt)
        options = options._replace(steps_before=restart.steps_before, checkpoint=restart.checkpoint)
        return replace(restart.launch, appends=True), options

    def _asked(self, number: int, status: int | None) -> Restart | None:
        if not self._ranks.is_intact:
            self._tell("the launch is not restarted, since the probe's notes of its saves have been lost")
            return None
        try:
            record, offset = self._recorder.so_far(self._probing.options, number)
            answer = self._restarter(Failed(self.launches[number], number, status, record, offset))
        except (OSError, ReproError) as error:
            answer = f"its record cannot be read: {error}"
        if isinstance(answer, str):
            self._tell(f"the launch is not restarted, since {answer}")
        return None if isinstance(answer, str) else answer
