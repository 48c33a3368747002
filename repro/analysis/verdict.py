"""What a comparison of two runs has found. `wording.py` puts it into words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple


class Outcome(str, Enum):
    IDENTICAL = "identical"
    # Within a tolerance.
    CLOSE = "close"
    DIFFERS = "differs"
    NAN = "nan"
    # The others say why it could not judge.
    FAILED = "failed"
    NO_LOSSES = "no-losses"
    INCOMPARABLE = "incomparable"
    NO_CHECKPOINT = "no-checkpoint"
    NO_RESUME = "no-resume"


class Part(str, Enum):
    """What a run produces."""

    LOSS = "loss"
    GRADIENT = "gradient"
    PARAMETER = "parameter"
    OPTIMIZER = "optimizer"
    BUFFER = "buffer"
    OTHER_WEIGHTS = "other-weights"
    METRICS = "metrics"
    SAVED_FILES = "saved-files"


class What(Enum):
    """What differs. Those of a step are in the order in which they follow from each other."""

    INITIAL = "initial"
    BATCH = "batch"
    RNG = "rng"
    ACTIVATION = "activation"
    LOSS = "loss"
    ALL_GRADIENTS = "gradients"
    GRADIENT = "gradient"
    RATE = "lr"
    UPDATE = "update"
    PARAMETER = "parameter"
    LOST_UPDATES = "lost-updates"
    OPTIMIZER = "optimizer"
    SETTING = "setting"
    BUFFER = "buffer"
    OTHER_WEIGHTS = "other-weights"
    LENGTH = "length"
    NOT_FINITE = "not-finite"
    RANKS = "ranks"
    TENSORS = "tensors"
    TRAININGS = "trainings"
    CURVE = "curve"
    METRIC = "metric"
    SAVED_FILE = "saved-file"
    STARTS_OVER = "starts-over"
    OLDER_CHECKPOINT = "older-checkpoint"

    @property
    def order(self) -> int:
        return list(What).index(self)


class Pair(Enum):
    """Which two runs a verdict is about."""

    ANY = "any"
    RESUMED = "resumed"
    RESUMED_TWICE = "resumed twice"
    # In a test of resuming, the two that were not resumed.
    UNBROKEN = "unbroken"


class Error(NamedTuple):
    """A distance as a share of the larger side."""

    what: What
    name: str | None
    error: float
    tolerance: float
    step: int

    @property
    def is_too_large(self) -> bool:
        return self.error > self.tolerance

    @property
    def used(self) -> float:
        """Return it as a share of its tolerance."""
        if self.tolerance:
            return self.error / self.tolerance
        return float("inf") if self.error else 0


class ModuleError(NamedTuple):
    name: str
    error: float
    gradient_error: float | None
    tolerance: float


class Difference(NamedTuple):
    """The first one."""

    what: What
    step: int | None = None
    rank: int | None = None
    # Where the run has several.
    launch: int | None = None
    # The tensors, the module or the metric.
    names: Sequence[str] = ()
    # The setting, the file, or the log's own name for the step.
    label: str = ""
    # What each side has, as text; and the step's losses.
    values: tuple[str, str] | None = None
    losses: tuple[float, float] | None = None
    # Within a tolerance: its own, and that of all gradients.
    error: Error | None = None
    gradients_error: Error | None = None
    # Of two curves, the largest distance.
    largest: float | None = None


@dataclass(frozen=True)
class Coverage:
    """A part that the runs do not have, such as the buffers of a model with none, is in neither."""

    compared: frozenset[Part] = frozenset()
    # Each with the reason.
    not_compared: Mapping[Part, str] = field(default_factory=dict)

    def __or__(self, other: Coverage) -> Coverage:
        """A part that was left out anywhere counts as left out."""
        not_compared = {**other.not_compared, **self.not_compared}
        return Coverage((self.compared | other.compared) - not_compared.keys(), not_compared)

    @classmethod
    def of(cls, *parts: Part) -> Coverage:
        return cls(frozenset(parts))

    @classmethod
    def without(cls, reason: str, *parts: Part) -> Coverage:
        return cls(not_compared=dict.fromkeys(parts, reason))


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    # "probe", "events", "log" or "files".
    evidence: str = "log"
    difference: Difference | None = None
    # Why it could not judge, as a clause that ends with the fix.
    reason: str = ""
    coverage: Coverage = Coverage()
    pair: Pair = Pair.ANY
    steps: int = 0
    # The first and the last step that was compared, where one run began later.
    span: tuple[int, int] | None = None
    digits: int = 0
    # How many ranks were compared, and how many trained.
    ranks: tuple[int, int] | None = None
    # How many logged results and saved files were compared.
    results: int = 0
    files: int = 0
    # Of a sweep: the training that differs, or how many agree.
    training: int | None = None
    trainings: int = 1
    # Within a tolerance: the number format that set it, or None for --rtol; and the tightest error of each kind.
    number_format: str | None = None
    errors: Sequence[Error] = ()
    modules: Sequence[ModuleError] = ()
    # Of two curves within a tolerance, the largest distance.
    largest: float | None = None
    # Where the runs first differ bit for bit, though they are close.
    rounding: Difference | None = None
    # Clauses on what else was seen, which decides nothing.
    remarks: Sequence[str] = ()

    @property
    def agrees(self) -> bool:
        return self.outcome in (Outcome.IDENTICAL, Outcome.CLOSE)

    @property
    def disagrees(self) -> bool:
        return self.outcome in (Outcome.DIFFERS, Outcome.NAN)

    @property
    def step(self) -> int | None:
        return self.difference.step if self.difference else None

    @property
    def has_a_differing_step(self) -> bool:
        return bool(self.difference and self.difference.rank is not None)

    @property
    def status(self) -> int:
        """Return the exit status of a command that gives this verdict."""
        return 0 if self.agrees else 1 if self.disagrees else 2

    def with_remarks(self, *remarks: str) -> Verdict:
        return replace(self, remarks=(*self.remarks, *remarks))
