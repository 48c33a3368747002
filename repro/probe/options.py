"""What the runner asks of the probe. It travels in one variable."""

from __future__ import annotations

import json
from typing import Mapping, NamedTuple

VARIABLE = "REPRO_PROBE"
LEVELS = ("off", "light", "full", "modules")
# In the folder of the streams: a rank has reached the limit of steps.
STOPPED = "stopped"
# In the private folder: each process is to write down its stack; and nothing that the probe put there has been lost.
STACKS_WANTED, INTACT = "stacks-wanted", "intact"
# A gradient scaler skips a step whose loss has overflowed, but does not mend so many in a row.
MOST_SKIPPED_STEPS = 10
# Fingerprints of different versions cannot be compared.
FINGERPRINT_VERSION = 2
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
    # A process that gives no answer may get a signal for its stack, once --stall-timeout has condemned the run.
    may_be_signalled: bool = False
    # The launch that the limit, the kill and the checkpoint are for. None is for all.
    only_launch: int | None = None

    @property
    def is_full(self) -> bool:
        return self.level in ("full", "modules")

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
