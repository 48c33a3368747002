"""What is known of a family of trainers. This one knows nothing, and stands for every other trainer."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from repro.launch.settings import Setting, Settings

if TYPE_CHECKING:
    from repro.launch.job import Job

Sizes = Mapping[str, int | None]
# The rows in a setting's files, where they can be counted.
RowCount = Callable[[str], int | None]


class Fault(NamedTuple):
    message: str
    about: Setting | None
    fix: str | None = None


class Table(NamedTuple):
    """What the trainer needs of the files in one setting."""

    setting: str
    columns: tuple[str, ...] = ()
    least_rows: int = 0
    # What takes those rows, as in "data.train_batch_size is 64".
    taken_by: str = ""
    consequence: str | None = None
    is_fatal: bool = True


class Resuming(NamedTuple):
    # Each replaces the trainer's argument of its name, or is added.
    arguments: tuple[str, ...]
    # The flags that are left out.
    without: tuple[str, ...] = ()
    # The variables that are set to 1.
    switches: tuple[str, ...] = ()


class Family:
    # Patterns for the trainer's name and for the text of its file.
    names = ""
    in_source = ""
    # Settings that suggest it.
    signature: tuple[str, ...] = ()
    # The paths that it cannot start without.
    inputs: tuple[str, ...] = ()
    # For a trainer that starts its own processes.
    nodes: tuple[str, ...] = ()
    processes: tuple[str, ...] = ()
    world_size: tuple[str, ...] = ()
    # Where it saves if it is not told, as its key and a folder.
    default_output: tuple[str, str] | None = None
    # Whether it takes `7e-6` in YAML for a number, unlike PyYAML.
    reads_exponents = False
    # Keys of DeepSpeed's config, and of accelerate's, each with the setting that it must equal.
    deepspeed_keys: Mapping[str, str] = {}
    accelerate_keys: Mapping[str, str] = {}
    # The parallel sizes that its rules allow for.
    parallel_sizes: tuple[str, ...] = ()

    def checks_deepspeed(self, settings: Settings) -> bool:
        """Whether it stops where DeepSpeed's config is broken or differs."""
        return False

    def size_faults(self, job: Job) -> Iterator[Fault]:
        """A rule whose numbers the launch does not all state is not judged."""
        return iter(())

    def finished(self, job: Job, rows: RowCount) -> Iterator[Fault]:
        """A checkpoint that is at the run's end already."""
        return iter(())

    def tables(self, job: Job) -> Iterator[Table]:
        return iter(())

    def resuming(self, job: Job, checkpoint: str) -> Resuming | None:
        """How the launch goes on from a checkpoint that it has saved. None where that is not known."""
        return None


def sizes(settings: Settings, *names: str) -> dict[str, int | None]:
    """By the names that the launch spells them with."""
    return {found.name if (found := settings.find(name)) else name: settings.number(name, default=1) for name in names}


def data_parallel(world_size: int | None, model: Sizes) -> int | None:
    model_size = math.prod(size or 0 for size in model.values())
    return world_size // model_size if world_size and model_size > 0 else None


def multiple(settings: Settings, name: str, total: int | None, factors: Sizes) -> Iterator[Fault]:
    """`name` is a setting's, or says what `total` counts."""
    known = {label: size for label, size in factors.items() if size and size > 0}
    if total and total > 0 and len(known) == len(factors) and total % (product := math.prod(known.values())):
        counting = [label for label, size in known.items() if size > 1]
        shown = " x ".join(f"{label} {known[label]}" for label in counting)
        fits = " or ".join(str(n * product) for n in (total // product, total // product + 1) if n)
        own = settings.find(name)
        name = own.name if own else name
        about = own or settings.find(*name.split(" x "), *counting)
        yield Fault(f"{name} is {total}, not a multiple of {shown}", about, f"make {name} {fits}, or change the others")


def saved_step(job: Job, setting: str, file: str, pattern: bytes = rb"\A\s*([0-9]{1,18})") -> int:
    """The step in a file of the setting's folder; 0 where there is none."""
    if folder := job.settings.text(setting):
        with suppress(OSError, ValueError), open(os.path.join(job.resolve(folder), file), "rb") as opened:
            if match := re.search(pattern, opened.read(1 << 16)):
                return int(match[1])
    return 0


def at_the_end(job: Job, setting: str, step: int, last: int | None, fix: str) -> Iterator[Fault]:
    if step and last and 0 < last <= step:
        message = f"{job.settings.text(setting)} holds a checkpoint of step {step}, and the run ends at step {last}"
        yield Fault(message, job.settings.find(setting), f"train for longer, or {fix}")
