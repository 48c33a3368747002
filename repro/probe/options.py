"""What the runner asks of the probe. It travels in one variable."""

from __future__ import annotations

import json
import re
from typing import Iterable, Mapping, NamedTuple

VARIABLE = "REPRO_PROBE"
LEVELS = ("off", "light", "full", "modules")
# In the folder of the streams: a rank has reached the limit of steps.
STOPPED = "stopped"
# In the private folder: each process is to write down its stack; and nothing that the probe put there has been lost.
STACKS_WANTED, INTACT = "stacks-wanted", "intact"
# A gradient scaler skips a step whose loss has overflowed, but does not mend so many in a row.
MOST_SKIPPED_STEPS = 10
# A test cuts a loader with more batches than this, and lets a library's trainer save after so many steps.
LONG, STEPS_BETWEEN_SAVES = 100, 6
# It waits so long for the training to reach its saves and its epochs' ends.
LONGEST_SECONDS = 30
# What an experiment can pin. Each takes a seed.
GENERATORS = ("python", "numpy", "torch", "generator")


class Options(NamedTuple):
    level: str = "off"
    folder: str = ""
    # A folder in memory, for what may hold a secret.
    private: str = ""
    launch: int = 1
    # The trainer is stopped after so many steps; or once its parser has answered.
    steps: int | None = None
    parses_only: bool = False
    # What each of the GENERATORS gets in place of a seed from the system; and under "hash", PYTHONHASHSEED.
    seeds: Mapping[str, int] = {}
    # Those that get it also in place of the trainer's own seed.
    forced: tuple[str, ...] = ()
    one_thread: bool = False
    deterministic_kernels: bool = False
    finds_draws: bool = False
    # For how many steps the level "modules" notes values.
    detailed_steps: int = 5
    # For a test of resuming: what goes into every step, and the state before it.
    notes_inputs: bool = False
    # With the inputs: what the rules for silent faults need.
    finds_faults: bool = False
    # For a short run of a long training: the batches that a long loader keeps before its last.
    kept_batches: int = 0
    cuts_only_shuffled: bool = False
    # The batches of a step, by the launch's settings.
    accumulation: int = 1
    # The trainer is stopped once it has shown enough.
    finds_its_end: bool = False
    # A checkout, and the copy of another revision from which its modules are to be imported.
    moved_tree: tuple[str, ...] = ()
    # Where the runner cannot tell which Python trains.
    lists_packages: bool = False
    # Also saves of files of any kind, and the use of a library's trainer.
    notes_saves: bool = False
    # Of a launch that is started again: how often it has been, and the steps of its checkpoint.
    attempt: int = 0
    steps_before: int = 0
    # It reads every step's loss, also at the level "light".
    checks_losses: bool = False
    # The trainer ends as if killed: after that step, or with no steps, after that save.
    kill_at_step: int | None = None
    kill_at_save: int | None = None
    # First it waits for its threads to finish writing.
    awaits_saves: bool = False
    # For a library's trainer that is given none.
    checkpoint: str = ""
    # A checksum of each printed line, for a run that may have several trainings.
    notes_lines: bool = False
    # Nothing is posted to an experiment tracker.
    is_a_test: bool = False
    # The file that lists the uploads which a test run has held back.
    held_uploads: str = ""
    # The protection refuses a rename into another folder.
    copies_to_move: bool = False
    # A process that gives no answer may get a signal for its stack, once --stall-timeout has condemned the run.
    may_be_signalled: bool = False
    # The ranks are on other nodes, which do not have the private folder.
    is_spread: bool = False
    # The launch that the limit, the kill and the checkpoint are for. None is for all.
    only_launch: int | None = None

    @property
    def is_full(self) -> bool:
        return self.level in ("full", "modules")

    @property
    def of_saves_and_settings(self) -> str:
        """Return the folder in which they are noted."""
        return self.folder if self.is_spread else self.private

    @property
    def has_details(self) -> bool:
        return self.level == "modules" or self.notes_inputs

    def for_launch(self, number: int) -> Options:
        if self.only_launch in (None, number):
            return self._replace(launch=number)
        return self._replace(launch=number, steps=None, kill_at_step=None, kill_at_save=None, checkpoint="")

    def as_text(self) -> str:
        return json.dumps(
            {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}
        )

    @classmethod
    def from_text(cls, text: str) -> Options:
        return cls(**json.loads(text))


def accumulation_in(settings: Iterable[tuple[str, str]]) -> int:
    """Return how many batches a step seems to have. A test keeps more of a loader for it."""
    numbers = (value for name, value in settings if re.search(r"(?i)accum|grad_?acc|update_freq", name))
    return max((int(value) for value in numbers if value.isdecimal() and 0 < int(value) <= 1024), default=1)
