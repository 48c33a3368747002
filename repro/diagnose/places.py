"""Where each rank of a run stands, and the ranks that stand at the same place."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from repro.record.model import Run
from repro.record.stack_requests import STACKS
from repro.record.stacks import Frame, Process, RecordedCollective, Stacks

_LAUNCHERS = (
    *("torch/distributed/run.py", "torch/distributed/launch", "torch/multiprocessing/spawn.py", "accelerate/commands/"),
    *("deepspeed/launcher/", "paddle/distributed/launch/"),
)
_HELPERS = ("multiprocessing/resource_tracker.py", "_inductor/compile_worker", "/wandb/")
_LIBRARIES = ("/site-packages/", "/dist-packages/", "/lib/python3", "/repro/probe/", "<")
_JOINING = ("init_process_group", "_rendezvous", "init_parallel_env")
_IN_NATIVE_CODE = "native code that holds the GIL (with py-spy on PATH, its line is shown)"
_MOST_FRAMES, _MOST_GROUPS = 3, 12


class Collective(NamedTuple):
    name: str
    # Its number in its process group, and its inputs' sizes, where the flight recorder gave them.
    number: int | None = None
    group: str = ""
    sizes: str = ""
    # How many ranks its group has.
    members: int | None = None

    @property
    def is_a_transfer(self) -> bool:
        return self.name.startswith(("send", "recv"))

    def __str__(self) -> str:
        return self.name + (f" #{self.number}" if self.number else "")


class Place(NamedTuple):
    waits_in: Collective | None
    # The user's own, from the innermost; or a library's, where there are none.
    frames: tuple[str, ...]
    # "joining" or "loader", where it waits for something other than a collective.
    awaits: str = ""

    @property
    def doing(self) -> str:
        return str(
            self.waits_in or {"joining": "joining the job", "loader": "waiting for a batch"}.get(self.awaits, "-")
        )


class Rank(NamedTuple):
    number: int
    step: int | None
    place: Place
    # Also counts a step that has come to its backward pass.
    begun: int | None = None
    # Where those of its loader's workers stand that are not idle.
    workers: tuple[tuple[str, ...], ...] = ()
    # Its backward passes, and the batches that its loaders have given.
    passes: int = 0
    batches: int = 0
    # DDP's forward pass makes collectives of its own.
    is_in_ddp: bool = False


class Standing(NamedTuple):
    ranks: list[Rank]
    world: int
    # Whether a launcher still waits for the other nodes.
    is_at_the_rendezvous: bool = False

    def groups(self) -> list[list[Rank]]:
        """The largest first."""
        by_place: dict[Place, list[Rank]] = {}
        for rank in self.ranks:
            by_place.setdefault(rank.place, []).append(rank)
        return sorted(by_place.values(), key=lambda group: (-len(group), group[0].number))

    @property
    def missing(self) -> list[int]:
        return sorted(set(range(self.world)) - {rank.number for rank in self.ranks}) if self.ranks else []

    def lines(self) -> Iterator[str]:
        groups = self.groups()
        # The odd ones come last, and must not be cut off.
        shown = groups if len(groups) <= _MOST_GROUPS else [*groups[: _MOST_GROUPS // 2], *groups[-_MOST_GROUPS // 2 :]]
        rows = [
            (named(rank.number for rank in group), group[0].place.doing, " < ".join(group[0].place.frames))
            for group in shown
        ]
        rows += [
            (f"a worker of rank {rank.number}", "-", " < ".join(frames))
            for group in shown
            for rank in group[:1]
            for frames in rank.workers[:2]
        ]
        widths = [max(len(row[column]) for row in rows) for column in (0, 1)] if rows else []
        yield from (f"{who:<{widths[0]}}  {doing:<{widths[1]}}  {where}" for who, doing, where in rows)
        if len(shown) < len(groups):
            yield f"and {len(groups) - len(shown)} more places"


def named(numbers: Iterable[int], noun: str = "rank") -> str:
    """`ranks 1-7, 9`."""
    ordered = sorted(numbers)
    runs = ([number for _, number in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]))
    spans = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return f"{noun}{'s' * (len(ordered) > 1)} {', '.join(spans[:8])}{', ...' * (len(spans) > 8)}"


def standing_of(run: Run) -> Standing:
    """By the last stacks that each node has saved."""
    nodes = [node for node in run.nodes if node.has(STACKS)]
    return standing([(node.typed(Stacks, STACKS).processes, node.summary["workdir"]) for node in nodes])


def standing(nodes: Sequence[tuple[Sequence[Process], str]]) -> Standing:
    """Each node's processes, with its directory."""
    ranks: dict[int, Rank] = {}
    world, is_at_the_rendezvous = 1, False
    for processes, workdir in nodes:
        children: dict[int, list[Process]] = {}
        for process in processes:
            children.setdefault(process.parent, []).append(process)
        # A process that has joined the job or trained comes before a helper with the same variables.
        for process in sorted(processes, key=lambda one: (not one.has_joined, one.step is None, one.pid in children)):
            if _is_in(process, _LAUNCHERS) and not process.has_joined and not _is_spawned(process):
                is_at_the_rendezvous |= _place(process, workdir).awaits == "joining"
            elif not _is_a_worker(process) and not _is_in(process, _HELPERS, outermost=True):
                world = max(world, process.world or 1)
                ranks.setdefault(process.rank, _rank(process, children.get(process.pid, ()), workdir))
    return Standing(sorted(ranks.values(), key=lambda rank: rank.number), world, is_at_the_rendezvous)


def _is_in(process: Process, parts: Sequence[str], outermost: bool = False) -> bool:
    frames = process.frames[-3:] if outermost else process.frames
    return any(part in path for path, _, _ in frames for part in parts)


def _is_spawned(process: Process) -> bool:
    return "_wrap" in process.functions


def _is_a_worker(process: Process) -> bool:
    is_a_rank = process.has_joined or process.step is not None
    return not is_a_rank and (process.is_forked or "_worker_loop" in process.functions)


def _rank(process: Process, children: Iterable[Process], workdir: str) -> Rank:
    place = _place(process, workdir)
    busy = (_worker_frames(child, workdir) for child in children if place.awaits == "loader" and _is_a_worker(child))
    workers = tuple(dict.fromkeys(filter(None, busy)))
    counts = process.passes or 0, process.batches or 0
    is_in_ddp = _is_in(process, ("torch/nn/parallel/distributed.py",)) and "_pre_forward" in process.functions
    begun = process.step if process.begun is None else process.begun
    return Rank(process.rank, process.step, place, begun, workers, *counts, is_in_ddp)


def _worker_frames(process: Process, workdir: str) -> tuple[str, ...]:
    """A forked one also has the frames of its parent, which are left out."""
    if not process.frames:
        return ("an unknown place",)
    functions = process.functions
    own = process.frames[: functions.index("_worker_loop") if "_worker_loop" in functions else None]
    return _shown(own, workdir) if not any(path.endswith("multiprocessing/queues.py") for path, *_ in own) else ()


def _collective(entry: RecordedCollective | None) -> Collective | None:
    return Collective(entry.name, entry.number, entry.group, str(entry.sizes), entry.members) if entry else None


def _place(process: Process, workdir: str) -> Place:
    frames = process.frames
    inner = frames[: next((at for at, (path, *_) in enumerate(frames) if not _is_library(path)), None)]
    awaits = "joining" if any(function in _JOINING for *_, function in inner) else ""
    awaits = "loader" if any(function in ("_try_get_data", "_get_data") for *_, function in inner) else awaits
    waits_in = _collective(process.waits_in)
    # Where the flight recorder has no answer, or does not know the call.
    called = [function for path, _, function in inner if path.endswith("distributed_c10d.py")]
    if not waits_in and called and not awaits:
        waits_in = Collective(called[-1])
    if not waits_in and any(function == "_sync_module_buffers" for *_, function in inner):
        waits_in = Collective("broadcast")
    unknown = (_IN_NATIVE_CODE,) if process.holds_the_gil else ()
    return Place(waits_in, _shown(frames, workdir) or unknown, awaits)


def _shown(frames: Sequence[Frame], workdir: str) -> tuple[str, ...]:
    own = [frame for frame in frames if not _is_library(frame[0])] or frames
    names = (
        (os.path.basename(path) if _is_library(path) else path.removeprefix(f"{workdir}/"), line, function)
        for path, line, function in own[:_MOST_FRAMES]
    )
    return tuple(f"{function} ({name}:{line})" for name, line, function in names)


def _is_library(path: str) -> bool:
    """By the path alone, since it is of another Python, which may be on another host."""
    return any(part in path for part in _LIBRARIES)
