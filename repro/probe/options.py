"""What the runner asks of the probe. It travels in one variable."""

from __future__ import annotations

import json
from typing import Mapping, NamedTuple

VARIABLE = "REPRO_PROBE"
LEVELS = ("off", "light", "full")
# In the folder of the streams: a rank has reached the limit of steps; and its launch has ended since.
STOPPED, ENDED = "stopped", "ended"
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

    def as_text(self) -> str:
        return json.dumps(
            {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}
        )

    @classmethod
    def from_text(cls, text: str) -> Options:
        return cls(**json.loads(text))
