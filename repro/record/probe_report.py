"""The schema of `probe.json`: all that the probe saw of a run outside its steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from repro.messages import counted


class Stream(NamedTuple):
    """The steps of one rank of a launch. Most fields are those of its `schema.Start`."""

    file: str
    launch: int
    rank: int
    steps: int
    framework: str = "torch"
    world: int = 1
    format: int = 1
    fingerprint: int = 1
    threads: int | str | None = None
    kernels: Mapping[str, str] = {}
    job: int | None = None
    rng: Mapping[str, int] = {}
    earlier_steps: int | None = None


class NotFinite(NamedTuple):
    launch: int
    rank: int
    step: int
    # "loss", "gradient" or "parameter".
    what: str
    name: str | None = None


class Error(NamedTuple):
    """One that ended a process."""

    launch: int
    time: float
    message: str
    rank: int | None = None
    context: Sequence[str] = ()


class HydraJob(NamedTuple):
    launch: int
    job: int
    settings: Mapping[str, str] = {}
    overrides: Sequence[str] = ()
    has_failed: bool = False
    started: float | None = None
    ended: float | None = None


class Tracker(NamedTuple):
    kind: str
    launch: int
    job: int | None = None
    id: str | None = None
    url: str | None = None
    folder: str | None = None
    # TensorBoard's.
    files: Sequence[str] = ()


class Seeding(NamedTuple):
    generator: str
    line: str
    rank: int
    # The seed as text; None for one from the system.
    given: str | None = None
    # "loader" for a loader's own generator.
    owner: str = ""
    # Which child of which child it was.
    worker: Sequence[int] = ()


class Draw(NamedTuple):
    generator: str
    line: str
    state: int
    rank: int
    is_an_import: bool = False


class Cut(NamedTuple):
    """A loader of which a test took only the first batches, and perhaps the true last one."""

    batches: int
    kept: int
    has_last: bool
    is_shuffled: bool
    samples: int | None = None


class Worker(NamedTuple):
    """A loader's worker, at its first batch."""

    # It is the same for the workers that were started together.
    epoch: str
    worker: int
    # For each generator that it drew on, a digest of its states before and after.
    drawn: Mapping[str, int] = {}


class Passes(NamedTuple):
    """Backward passes before the first call of an optimizer."""

    passes: int
    has_moved: bool
    line: str | None = None


class Listing(NamedTuple):
    """Digests of the names in a folder that the trainer listed, and read files from."""

    # Empty where it has too many to tell.
    names: str
    order: str


class ProbeReport(NamedTuple):
    level: str = "off"
    processes: int = 0
    # Whether it stopped the trainer, and why it switched itself off.
    stopped: bool = False
    off: Sequence[str] = ()
    streams: Sequence[Stream] = ()
    has_scaler: bool = False
    not_finite: Sequence[NotFinite] = ()
    errors: Sequence[Error] = ()
    # By the launch's number: what its parser arrived at; and a library's trainer, its parameter for a checkpoint, and
    # the parser that passes that to the script's own function, which older records lack.
    settings: Mapping[str, Mapping[str, str]] = {}
    trainers: Mapping[str, Sequence[str]] = {}
    written: Sequence[str] = ()
    has_too_many_files: bool = False
    # The fields of `saves.Save`.
    saves: Sequence[Mapping[str, Any]] = ()
    jobs: Sequence[HydraJob] = ()
    trackers: Sequence[Tracker] = ()
    # The lines that make a generator with no seed, and those of them that do so often.
    generators: Sequence[str] = ()
    repeated_generators: Sequence[str] = ()
    seeds: Sequence[Seeding] = ()
    draws: Sequence[Draw] = ()
    # Which of "weights", "optimizer", "schedule" and "scaler" were given a `state_dict`.
    restored: Sequence[str] = ()
    cuts: Sequence[Cut] = ()
    # After how many steps a test let a library's trainer save.
    save_interval: int | None = None
    workers: Sequence[Worker] = ()
    before_a_step: Passes | None = None
    listings: Mapping[str, Listing] = {}

    @property
    def is_full(self) -> bool:
        return self.level in ("full", "modules")

    @property
    def seen(self) -> str:
        """Return what follows "the probe" in a sentence on what it saw, or why it saw nothing."""
        if self.level == "off":
            return "was off"
        if self.off:
            return f"switched itself off: {self.off[0]}"
        if not self.processes:
            return "was loaded by no Python that opened a file of the project, as under `python -I` or in a container"
        if not self.streams:
            return "saw no step of torch or Paddle"
        steps = max(one.steps for one in self.streams)
        processes = counted(len(self.streams), "process")
        return f"saw {counted(steps, 'step')} of {self.streams[0].framework} in {processes}"
