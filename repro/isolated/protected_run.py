"""A test run, or a recipe file's dry run, under protection: what it may write, and what is said afterwards."""

from __future__ import annotations

import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from repro import messages
from repro.errors import ReproError
from repro.protection.folders import remove_tree
from repro.protection.guard import Guard
from repro.protection.levels import Protected, Scope
from repro.protection.writes import refused_in
from repro.record.holds import holding
from repro.record.model import Record
from repro.record.objects import FOLDER, move_all, own_folder
from repro.record.secret_digests import Key
from repro.record.store import RESERVED, Store, new_id
from repro.run.observer import RunOptions
from repro.run.process.signals import raising_on_stop
from repro.settings import load_settings
from repro.trace.watchdog import with_watchdog

T = TypeVar("T")
_PARTIAL = (
    "repro: protection is partial, since no overlay or Landlock is in use: a path in a program's code is not covered"
)
_LOG_TAIL_BYTES = 1 << 20


def run_protected(work: Callable[[Guard, RunOptions], T], options: RunOptions, scope: Scope, runs: int = 1) -> T:
    """`work` runs in a child, and its result is pickled. The folder of `scope` is made here.

    `runs` is the most that `work` records.
    """
    with holding(options.store) if options.store else nullcontext() as store:
        return _run_protected(work, replace(options, store=store), scope, runs)


def _run_protected(work: Callable[[Guard, RunOptions], T], options: RunOptions, scope: Scope, runs: int) -> T:
    try:
        scope.folder.mkdir(parents=True)
        for folder in scope.writable:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ReproError(f"cannot make {error.filename}: {error.strerror}; name another with --output", 2) from None
    store, records, caches = _reserved(options.store, scope.workdir, runs)

    def inside(guard: Guard) -> T:
        if guard.level == "partial" and scope.tells_the_level:
            messages.note(_PARTIAL)
        details = {**options.details, "protection": guard.level, "output": os.path.realpath(scope.folder)}
        return work(guard, replace(options, store=store, guard=guard, details=details))

    protected: Protected[T] = Protected(scope._replace(writable=(*scope.writable, *caches, *records)), with_watchdog)
    try:
        with raising_on_stop():
            return protected.run(inside)
    finally:
        for record in records:
            move_all(record / FOLDER, own_folder(record.parents[1]))
            _finish(record, protected)
        for line in protected.writes.lines(os.path.realpath(scope.workdir)):
            messages.note(f"repro: {line}")
        with suppress(OSError):
            scope.folder.rmdir()


def _reserved(store: Store | None, workdir: Path, runs: int) -> tuple[Store | None, list[Path], list[Path]]:
    """With the records and the caches that the runs write. Earlier records are protected like any other file."""
    with suppress(OSError):
        if store:
            Key.made(store.made("keys"))
            store.made(FOLDER)
            caches = [store.made("fingerprints"), store.made("configs")]
            own = store.reserving([new_id() for _ in range(runs)], load_settings(workdir).share_runs)
            return own, [*filter(None, [own.reserved]), *own.reserved_later], caches
    return store, [], []


def _finish(record: Path, protected: Protected[T]) -> None:
    if (record / RESERVED).exists():
        remove_tree(record)
    elif protected.level != "partial":
        with suppress(ReproError):
            protected.writes.refused += refused_in(os.fsdecode(Record(str(record)).log_tail(_LOG_TAIL_BYTES)[1]))


def without_writes(work: Callable[[Guard], T], workdir: Path, environ: Mapping[str, str]) -> T:
    """For planning. What `work` writes is thrown away."""

    def inside(guard: Guard) -> T:
        if guard.level == "partial":
            messages.note(_PARTIAL)
        result = work(guard)
        if refusal := guard.refusal():
            raise refusal
        return result

    folder = Path(tempfile.mkdtemp(prefix="repro-"))
    try:
        return Protected[T](Scope(folder, workdir, environ), _in_child).run(inside)
    finally:
        remove_tree(folder)


def _in_child(work: Callable[[], int]) -> int:
    """Unlike the watchdog, it handles no signal, and so works in any thread."""
    sys.stdout.flush()
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return 128 - status if status < 0 else status
    status = 1
    try:
        status = work()
        sys.stdout.flush()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)
