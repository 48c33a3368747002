"""The folder of records: listing it, and finding a run in it."""

from __future__ import annotations

import copy
import math
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from repro import messages
from repro.errors import ReproError
from repro.record.model import Record, Run

# torchrun's nodes wait this long for each other.
_RENDEZVOUS_SECONDS = 900
LAST = r"last(~[0-9]+)?(:[0-9]+)?"
# In the folder of a record that is yet to be written.
RESERVED = "reserved"
# In the folder of a deleted record, where a trainer has left files of its own.
PRUNED = "pruned"


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}", name))


class _Private(str):
    """Among the reasons why a record does not open."""


class Listing(NamedTuple):
    # The oldest first.
    runs: list[Run]
    # Each record that does not open, with the reason.
    unreadable: dict[str, str]


class Store:
    def __init__(self, cwd: Path, environ: Mapping[str, str]) -> None:
        self.cwd = cwd
        self.home = cwd / os.path.expanduser(environ.get("REPRO_HOME") or ".repro")
        self.runs, self.keys, self.holds = self.home / "runs", self.home / "keys", self.home / "holds"
        # The id of the hold under which new records are made.
        self.hold: str | None = None
        # Where the next record goes, if that is settled.
        self.reserved: Path | None = None
        self.reserved_later: tuple[Path, ...] = ()

    def made(self, name: str) -> Path:
        """A folder of the store, which git does not show."""
        folder = self.home / name
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), open(folder / ".gitignore", "x") as file:
            file.write("*\n")
        return folder

    def reserving(self, identifiers: Sequence[str], shared: bool) -> Store:
        """For protected runs, which may write to their own records and to no other."""
        folders = []
        for identifier in identifiers:
            draft = self.made("runs") / f".{identifier}"
            draft.mkdir(0o777 if shared else 0o700)
            (draft / RESERVED).touch()
            folders.append(draft.rename(self.runs / identifier))
        return self._with_reserved(folders)

    def for_the_next_run(self) -> Store:
        return self._with_reserved(self.reserved_later) if self.reserved_later else self

    def _with_reserved(self, folders: Sequence[Path]) -> Store:
        store = copy.copy(self)
        store.reserved, store.reserved_later = folders[0], tuple(folders[1:])
        return store

    def outputs(self) -> Path:
        """Where the fresh output of a replay or a verification goes."""
        try:
            return self.made("outputs")
        except OSError as error:
            advice = "set REPRO_HOME to a writable folder, or name another with --output"
            raise ReproError(f"cannot make {error.filename}: {error.strerror}; {advice}", 2) from None

    def listing(self) -> Listing:
        records, folder = [], str(self.runs)
        unreadable: dict[str, str] = {}
        for name in self._names():
            try:
                records.append(Record(f"{folder}/{name}"))
            except PermissionError:
                unreadable[name] = _Private(f"the record {name} is private to another user")
            except ReproError as error:
                if _should_be_a_record(self.runs / name):
                    unreadable[name] = str(error)
        return Listing(grouped(records), unreadable)

    def _names(self) -> list[str]:
        try:
            # A record is made under a hidden name, and appears whole.
            return [entry.name for entry in os.scandir(self.runs) if entry.name[0] != "." and entry.is_dir()]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise ReproError(f"cannot read {self.runs}: {error.strerror}; REPRO_HOME names another store", 2) from None

    def knows(self, name: str) -> bool:
        """Whether the word means a run, rather than a script or a plan."""
        name = self._without_training(name)[0]
        path = self.cwd / name
        if os.path.exists(path):
            return name.lower().endswith(".zip") or os.path.exists(path / "run.json")
        return bool(re.fullmatch(LAST, name)) or any(_matches(one, name) for one in self._names())

    def has_run_named(self, name: str) -> bool:
        return any(run.summary["name"] in (name, self._without_training(name)[0]) for run in self.listing().runs)

    def _named(self, name: str) -> Run | None:
        return next((run for run in reversed(self.listing().runs) if run.summary["name"] == name), None)

    def _without_training(self, name: str) -> tuple[str, int | None]:
        match = re.fullmatch(r"(.+):([0-9]{1,6})", name)
        return (match[1], int(match[2])) if match and not os.path.exists(self.cwd / name) else (name, None)

    def find(self, name: str) -> Run:
        """By an id, its start or its last part; as `last` or `last~N`; by its name or path. `:N` is a training."""
        # A name may look like a training's number, or like a file.
        is_ambiguous = (":" in name or "." in name) and not re.fullmatch(LAST, name) and not self._is_an_archive(name)
        if is_ambiguous and (named := self._named(name)):
            return named
        name, number = self._without_training(name)
        if number is None:
            return self._find(name)
        from repro.record.sweeps import training_in

        return training_in(self._find(name), number)

    def _is_an_archive(self, name: str) -> bool:
        return name.lower().endswith(".zip") and os.path.isfile(self.cwd / name)

    def _find(self, name: str) -> Run:
        path = self.cwd / name
        if name and os.path.exists(path / "run.json"):
            return Run([Record(str(path))])
        if name.lower().endswith(".zip") or (os.path.isfile(path) and not self.knows(name)):
            from repro.record.archive import open_archive

            return open_archive(path)
        runs, unreadable = self.listing()
        if back := re.fullmatch(r"last(?:~([0-9]{1,9}))?", name):
            if len(runs) > int(back[1] or 0):
                return _unless_in_doubt(runs[-1 - int(back[1] or 0)], name, unreadable)
            problems = "".join(f"; {problem}" for problem in list(unreadable.values())[:1])
            raise ReproError(f"there is no run {name}: {self.runs} holds {len(runs)}{problems}", 2)
        found = [run for run in runs if any(_matches(node.id, name) for node in run.records)]
        found = [run for run in runs if run.submission and run.summary["scheduler"].get("job") == name][-1:] or found
        found = [run for run in runs if run.summary["name"] == name][-1:] or found
        if len(found) == 1:
            return found[0]
        if found:
            raise ReproError(
                f"{name} fits {len(found)} runs, such as {found[0].id} and {found[-1].id}; type more of it", 2
            )
        problem = next((why for one, why in unreadable.items() if _matches(one, name)), None)
        raise ReproError(problem or f"there is no run {name!r} in {self.runs}; `repro runs` lists them", 2)


def _should_be_a_record(folder: Path) -> bool:
    """A trainer may keep folders of its own under the same `runs/`."""
    if os.path.exists(folder / RESERVED) or os.path.exists(folder / PRUNED):
        return False
    return is_id(folder.name) or os.path.exists(folder / "run.json")


def _unless_in_doubt(run: Run, name: str, unreadable: Mapping[str, str]) -> Run:
    """A newer record that does not open may be the one that is meant. An id starts with its time."""
    since = max(record.id for record in run.records).rpartition("-")[0]
    for identifier in sorted((one for one in unreadable if one[0].isdigit() and one >= since), reverse=True):
        if not isinstance(unreadable[identifier], _Private):
            raise ReproError(f"cannot tell which run is {name}: {unreadable[identifier]}; name a run by its id", 2)
        messages.warn(f"{name} skips {identifier}, which is private to another user")
    return run


def _matches(identifier: str, name: str) -> bool:
    return bool(name) and (identifier.startswith(name.lower()) or identifier.endswith(f"-{name.lower()}"))


def grouped(records: list[Record]) -> list[Run]:
    """Nodes write their records with no lock between them, so the reader finds which belong together."""
    groups: list[list[Record]] = []
    by_job: dict[str, list[list[Record]]] = {}
    for record in sorted(records, key=lambda record: record.summary["started"]):
        job = record.summary.get("job") or {}
        candidates = by_job.setdefault(str(job["key"]), []) if "key" in job else []
        if group := next((group for group in candidates[:-50:-1] if _joins(record, group)), None):
            group.append(record)
        else:
            groups.append([record])
            candidates.append(groups[-1])
    return _with_submissions(list(map(Run, groups)))


def _with_submissions(runs: list[Run]) -> list[Run]:
    """A job that was requeued has several runs, and its submission goes with the last."""
    waiting: dict[str | None, Record] = {}
    started: dict[Record, Run] = {}
    for run in runs:
        if name := run.first.job_name:
            if run.submission:
                waiting[name] = run.submission
            elif name in waiting:
                started[waiting[name]] = run
    for submission, run in started.items():
        run.submission = submission
    return [run for run in runs if run.first not in started]


def _joins(record: Record, group: list[Record]) -> bool:
    own, first = record.summary, group[0].summary
    masters = {own["job"].get("master"), first["job"].get("master")} - {None}
    rank = own.get("node_rank")
    is_taken = rank is not None and any(other.summary.get("node_rank") == rank for other in group)
    in_time = own["started"] < (first.get("ended") or own["started"]) + _RENDEZVOUS_SECONDS
    # With no scheduler's id, a node that starts after the others have failed belongs to the next try.
    has_failed = all(
        one.summary["status"] != "succeeded" and (one.summary.get("ended") or math.inf) < own["started"]
        for one in group
    )
    if has_failed and not (own["job"].get("is_scheduled") or record.job_name):
        return False
    return len(masters) < 2 and not is_taken and in_time and len(group) != own["job"].get("nodes")
