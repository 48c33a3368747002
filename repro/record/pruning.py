"""Deleting records, with the outputs and the files of snapshots that only they needed."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from repro.errors import ReproError
from repro.record import objects
from repro.record.archive import FILES
from repro.record.holds import holds_in
from repro.record.model import Record, Run
from repro.record.snapshot import Snapshot
from repro.record.store import PRUNED, RESERVED, Store, is_id

_OWN_FILES = (*FILES, "stacks.request", RESERVED)
_OWN_FOLDERS = ("probe", objects.FOLDER)
# Objects wait in such a folder for a last look at the store.
_ASIDE = ".pruning-"


class StillNeeded(Exception):
    """Why it cannot be told which files of snapshots are unused."""


def prunable(store: Store, runs: Sequence[Run], unwanted: Sequence[Run]) -> tuple[list[Run], dict[str, str]]:
    """Return the `unwanted` runs that may go, and by its id, why each of the others stays."""
    holds = [hold for hold in holds_in(store) if hold.is_live]
    # A command that outlasts its hold still has a run going.
    held = {hold.path.name for hold in holds} | {one.held_by for run in runs for one in run.records if one.is_in_use}
    read = {identifier for hold in holds for identifier in hold.records}
    kept: dict[str, str] = {}
    for run in unwanted:
        if any(one.is_in_use for one in run.records):
            kept[run.id] = "it has not ended"
        elif any(one.id in read or (one.held_by and one.held_by in held) for one in run.records):
            kept[run.id] = "a command that is still running uses it"
    going = [run for run in unwanted if run.id not in kept and all(map(_is_in_its_place, run.records))]
    outputs = {run: folder.name for run in going for one in run.records if (folder := output_of(store, one))}
    readers = list(set(runs) - set(going))
    while readers and outputs:
        reader = readers.pop()
        named, own = _ids_in_the_inputs(reader), {one.summary.get("output") for one in reader.records}
        for run in [run for run in outputs if outputs[run] in named and run.first.summary.get("output") not in own]:
            kept[run.id] = f"{reader.id} uses its output"
            del outputs[run]
            readers.append(run)
    return [run for run in going if run.id not in kept], kept


def _is_in_its_place(record: Record) -> bool:
    """A copy under another name, or a link to a record, is the user's own."""
    return os.path.basename(str(record.folder)) == record.id and not os.path.islink(str(record.folder))


def _ids_in_the_inputs(run: Run) -> set[str]:
    texts = []
    for record in run.records:
        with suppress(ReproError, OSError):
            texts += [str(record.summary["command"]), str(record.plan.launches), str(record.environment)]
            for entry in (*record.provenance["inputs"].values(), *record.provenance["observed"].values()):
                texts.append(os.path.realpath(str(entry.get("path"))))
    return set(re.findall(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}", " ".join(texts)))


def output_of(store: Store, record: Record) -> Path | None:
    """Return the folder in this store that was made for a test run. One under `--output` is the user's to delete."""
    noted, made_in = record.summary.get("output"), record.summary.get("store")
    if not isinstance(noted, str) or not is_id(name := os.path.basename(noted)):
        return None
    folder = store.home / "outputs" / name
    if made_in == os.path.realpath(store.home):
        is_ours = noted == os.path.realpath(folder)
    else:
        # A store that was copied must not delete what the first one still has.
        is_ours = noted == f"{made_in}/outputs/{name}" and noted != os.path.realpath(folder)
    return folder if is_ours and folder.is_dir() and not folder.is_symlink() else None


def unused_outputs(store: Store, kept: Sequence[Record], deleted: Sequence[Record]) -> list[Path]:
    freed, needed = ({output_of(store, record) for record in records} for records in (deleted, kept))
    return sorted(folder for folder in freed - needed if folder)


def delete_record(record: Record) -> list[str]:
    """Return the names of the files that something else put into its folder, which stay."""
    folder = Path(str(record.folder))
    foreign = []
    # Until run.json has gone, a later prune can finish the work.
    for path in sorted(folder.iterdir(), key=lambda path: path.name == "run.json"):
        if path.name in _OWN_FOLDERS and path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif re.sub(r"^\.(.+)\.[0-9a-f]{8}$|\.draft$", r"\1", path.name) in _OWN_FILES:
            path.unlink(missing_ok=True)
        else:
            foreign.append(path.name)
    if foreign:
        (folder / PRUNED).touch()
    else:
        folder.rmdir()
    return sorted(foreign)


def remove_dead_holds(store: Store) -> None:
    for hold in holds_in(store):
        if not hold.is_live:
            with suppress(OSError):
                hold.path.unlink()


def unused_objects(store: Store, deleted: Sequence[Record]) -> dict[str, Path]:
    stored = dict(objects.files_in(objects.own_folder(store.home)))
    for digest in _needed_objects(store, deleted):
        stored.pop(digest, None)
    return stored


def delete_objects(store: Store, unused: dict[str, Path]) -> None:
    """Delete them, unless a run has started meanwhile.

    They are moved aside first. A run that looks for one after that writes it anew, and a run that found one
    before that has a record or a hold by then.
    """
    stored = objects.own_folder(store.home)
    aside = stored / f"{_ASIDE}{os.urandom(4).hex()}"
    try:
        for digest, path in unused.items():
            with suppress(FileNotFoundError):
                (aside / digest[:2]).mkdir(0o700, parents=True, exist_ok=True)
                path.rename(aside / objects.name_of(digest))
        for digest in unused.keys() - _needed_objects(store, ()):
            (aside / objects.name_of(digest)).unlink(missing_ok=True)
    except StillNeeded:
        raise StillNeeded("a run has started meanwhile") from None
    finally:
        objects.move_all(aside, stored)


def bring_back_objects(store: Store) -> None:
    """Undo the work of a prune that was killed while objects were aside."""
    stored = objects.own_folder(store.home)
    for aside in stored.glob(f"{_ASIDE}*"):
        objects.move_all(aside, stored)


def _needed_objects(store: Store, deleted: Sequence[Record]) -> set[str]:
    # The holds come first, since a command has written its records by the time that its hold goes.
    if any(hold.is_live and _is_own(hold.path) for hold in holds_in(store)):
        raise StillNeeded("a command is still using the store")
    runs, unreadable = store.listing()
    if own := [name for name in unreadable if _is_own(store.runs / name)]:
        raise StillNeeded(f"the record {own[0]} does not open")
    gone = {record.folder for record in deleted}
    return set(_objects_of([record for run in runs for record in run.records if record.folder not in gone]))


def _objects_of(records: Sequence[Record]) -> Iterator[str]:
    trees = set()
    for record in records:
        # Up to its end, a run adds to its snapshot.
        if record.is_in_use and record.summary["status"] != "submitted" and _is_own(Path(str(record.folder))):
            raise StillNeeded(f"{record.id} is still running")
        try:
            snapshot = Snapshot.of(record)
            if snapshot and snapshot.document.get("owner") == os.getuid():
                key = snapshot.document.get("tree"), snapshot.document.get("commits")
                if key not in trees:
                    yield from snapshot.digests()
                trees.add(key)
        except (ReproError, OSError, KeyError):
            raise StillNeeded(f"the snapshot of {record.id} does not open") from None


def _is_own(path: Path) -> bool:
    try:
        return path.stat().st_uid == os.getuid()
    except FileNotFoundError:
        return False
