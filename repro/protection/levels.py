"""Doing some work in a child process, at the strongest level of protection that this machine allows."""

from __future__ import annotations

import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar, get_args

from repro import messages
from repro.errors import ReproError
from repro.protection import overlay
from repro.protection.folders import DEVICES, caches, remove_tree, temporary_folder
from repro.protection.guard import Guard, Level
from repro.protection.mirror import Mirror
from repro.protection.outside_processes import confine_signals, has_signal_scope, in_own_process_table
from repro.protection.writes import Writes, collect_layers, collect_mirror
from repro.trace.sandbox import kernel, landlock, seccomp

T = TypeVar("T")
VARIABLE = "REPRO_PROTECTION"
_SPARE_DISK, _ROOM_FOR_CHECKPOINTS = "/var/tmp", 100 << 30
# Starts a child for the function, and gives its exit status.
InChild = Callable[[Callable[[], int]], int]


class Scope(NamedTuple):
    # A new folder, which gets what the run writes.
    folder: Path
    workdir: Path
    environ: Mapping[str, str]
    # More folders of ours that the run writes to.
    writable: Sequence[Path] = ()
    # Our own trainers write only there, and need no stand-in for the rest.
    needs_mirror: bool = True
    # Off for the second of two runs.
    tells_the_level: bool = True


class _Attempt(NamedTuple):
    level: Level
    # For an overlay: where its layers go, and whether it is passed over unless it covers the workdir.
    disk: str = ""
    needs_workdir: bool = False
    has_own_processes: bool = False


class _Unavailable(Exception):
    pass


class Protected(Generic[T]):
    """`level` and `writes` are known once `run` has ended, also with an error."""

    def __init__(self, scope: Scope, in_child: InChild) -> None:
        self._scope, self._in_child = scope, in_child
        self._folder, self._workdir = os.path.realpath(scope.folder), os.path.realpath(scope.workdir)
        self.level: Level | None = None
        self.writes = Writes(f"{self._folder}/written")

    def run(self, work: Callable[[Guard], T]) -> T:
        environ, reason = self._scope.environ, ""
        attempts = list(_with_process_tables(_attempts(environ, self._folder)))
        with caches(environ, self._workdir) as cached, temporary_folder(environ) as temporary:
            writable = [*DEVICES, *cached, temporary, self._folder, *map(os.path.realpath, self._scope.writable)]
            for attempt in attempts:
                guard = Guard(attempt.level, self._scope.workdir, environ, temporary, writable)
                try:
                    return self._try(attempt, guard, work)
                except _Unavailable as error:
                    reason = reason or str(error)
        raise ReproError(f"{VARIABLE}={environ[VARIABLE]} is not available here: {reason}; unset it", 2)

    def _try(self, attempt: _Attempt, guard: Guard, work: Callable[[Guard], T]) -> T:
        with ExitStack() as stack:
            try:
                scratch = Path(tempfile.mkdtemp(prefix=".repro-layers-", dir=attempt.disk or self._folder))
            except OSError as error:
                raise _Unavailable(f"{error.filename}: {error.strerror}") from None
            stack.callback(remove_tree, scratch)
            answer = stack.enter_context(open(os.memfd_create("answer"), "w+b"))

            def tell(result: object) -> int:
                pickle.dump(result, answer)
                answer.flush()
                return 0

            def do_the_work() -> int:
                try:
                    self._move_in(attempt, guard)
                    return tell(work(guard))
                except ReproError as error:
                    return tell(ReproError(guard.real(str(error)), error.status))

            def give_up(error: OSError) -> int:
                return tell(_Unavailable(error.strerror))

            def inside() -> int:
                try:
                    self._enter(attempt, guard, scratch)
                except OSError as error:
                    return give_up(error)
                return in_own_process_table(do_the_work, give_up) if attempt.has_own_processes else do_the_work()

            began = time.time()
            status = self._in_child(inside)
            answer.seek(0)
            result: T | BaseException = SystemExit(status) if status else pickle.load(answer)
            if not isinstance(result, _Unavailable):
                self.level = attempt.level
                self._collect(scratch, began)
        if isinstance(result, BaseException):
            raise result
        return result

    def _enter(self, attempt: _Attempt, guard: Guard, scratch: Path) -> None:
        if attempt.level == "overlay":
            home = os.path.realpath(self._scope.environ.get("HOME", "/"))
            guard.covers_workdir = overlay.enter(scratch, self._workdir, home, guard.writable, attempt.needs_workdir)
        elif attempt.level == "landlock":
            _restrict(guard.writable)
            guard.refuses_moves = landlock.abi() < landlock.MOVE_ABI
        guard.confines_signals = attempt.has_own_processes or confine_signals()

    def _move_in(self, attempt: _Attempt, guard: Guard) -> None:
        if self._scope.tells_the_level and (gaps := guard.gaps()):
            messages.note(f"repro: this kernel cannot hold back {', or '.join(gaps)}")
        os.environ["TMPDIR"] = tempfile.tempdir = guard.environ["TMPDIR"]
        if not guard.covers_workdir and self._scope.needs_mirror:
            try:
                guard.move_into(Mirror(self.writes.folder, guard.writable))
            except OSError as error:
                raise ReproError(f"cannot make {error.filename}: {error.strerror}; name another --output", 2) from None

    def _collect(self, scratch: Path, began: float) -> None:
        with suppress(OSError):
            collect_mirror(self.writes, self._workdir, began)
        with suppress(OSError):
            collect_layers(overlay.layers_in(scratch), self.writes)
        if self.level != "partial":
            # Then it was another program that changed them.
            self.writes.harmed.clear()


def _attempts(environ: Mapping[str, str], folder: str) -> Iterator[_Attempt]:
    wanted = environ.get(VARIABLE, "").strip().lower() or "auto"
    if wanted not in ("auto", *get_args(Level)):
        raise ReproError(f"{VARIABLE} is {environ[VARIABLE]!r}; set it to auto, {', '.join(get_args(Level))}", 2)
    # NFS and an overlay cannot hold a layer.
    disks = (folder, _SPARE_DISK)
    if wanted == "auto":
        roomy = disks if _free(_SPARE_DISK) >= min(_free(folder) // 2, _ROOM_FOR_CHECKPOINTS) else disks[:1]
        yield from (_Attempt("overlay", disk, needs_workdir=True) for disk in roomy)
    if wanted in ("auto", "landlock"):
        yield _Attempt("landlock")
    if wanted in ("auto", "overlay"):
        yield from (_Attempt("overlay", disk) for disk in disks)
    if wanted in ("auto", "partial"):
        yield _Attempt("partial")


def _free(folder: str) -> int:
    with suppress(OSError):
        return shutil.disk_usage(folder).free
    return 0


def _with_process_tables(attempts: Iterable[_Attempt]) -> Iterator[_Attempt]:
    """Where Landlock cannot confine signals, an overlay is first tried with a process table of its own."""
    for attempt in attempts:
        if attempt.level == "overlay" and not has_signal_scope():
            yield attempt._replace(has_own_processes=True)
        yield attempt


def _restrict(writable: Sequence[str]) -> None:
    version = landlock.abi()
    kernel.forbid_new_privileges()
    landlock.restrict(writable, version, isolates=False)
    if version < landlock.TRUNCATE_ABI:
        seccomp.refuse_truncate()
