"""Following each save: its files, when each was opened and closed, and whether the trainer went on after it.

Each save has a file of its own in the private folder, so no limit on other events can cut one. `record/checkpoints.py`
reads them.
"""

from __future__ import annotations

import json
import os
import re
import time
from _thread import RLock, get_ident
from collections import deque
from contextlib import suppress
from typing import Any, Callable, Iterator

from .health import Health
from .options import INTACT
from .state import Probe

WEIGHT_ENDINGS = (
    *(".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".pdparams", ".npy", ".npz", ".h5", ".keras", ".msgpack"),
    *(".onnx", ".gguf", ".pkl", ".pickle", ".joblib", ".model", ".ubj", ".cbm"),
)
STATE_ENDINGS = (*WEIGHT_ENDINGS, ".distcp", ".pdopt", ".pth.tar")
LOGS = r"\.(log|out|err|txt|csv|tsv|jsonl|png|jpe?g|wav|html|lock|py)$|tfevents|/wandb/"
# Of each process, so many saves with a state are kept, and as many others.
_MOST_KEPT, _MOST_FILES = 500, 20_000
_QUIET_SECONDS, _MOST_WAITED_SECONDS = 2, 600


def shape_of(path: str) -> str:
    """Return what the names of a file in two saves have in common."""
    return re.sub(r"([0-9]+-of-[0-9]+)|[0-9]+", lambda number: number[1] or "0", path)


class _Save:
    def __init__(self, step: int, is_in_background: bool) -> None:
        self.step, self.is_in_background = step, is_in_background
        self.shapes: dict[str, str] = {}
        # The files that are open, each with the thread that opened it, and its date then.
        self.open: dict[str, tuple[int, int | None]] = {}
        # Those that a library's function is writing. It tells us when it is done.
        self.held: set[str] = set()
        self.closed: set[str] = set()
        self.states: set[str] = set()
        self.touched = time.monotonic()
        self.is_quiet = False
        # Its events wait here until it is known to be worth a file.
        self.events: list[dict[str, Any]] = []
        self.number, self.path = 0, ""


class Saves:
    def __init__(self, probe: Probe, health: Health) -> None:
        self._probe, self._health = probe, health
        # Called after each save of a trainer that has taken no step.
        self.after_a_save: Callable[[int], None] = lambda number: None
        # Called in the trainer's own thread, so that a save gets the right step.
        self.before_a_file: Callable[[], None] = lambda: None
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._lock, self._main_thread = RLock(), get_ident()
        # The save that the trainer's own thread is at, and the one in the background.
        self._current: dict[bool, _Save] = {}
        # Earlier ones whose files are still being written.
        self._unfinished: list[_Save] = []
        self._kept: dict[bool, deque[str]] = {True: deque(), False: deque()}
        self.steps_with_states: set[int] = set()
        self._count = self._newest_date = self._open_bytes = 0

    def _guarded(self, work: Callable[..., object], *args: Any) -> None:
        """A save that went unnoted would make an older one seem the newest, so the runner is told."""
        with self._lock:
            try:
                work(*args)
            except OSError:
                with suppress(OSError):
                    os.unlink(os.path.join(self._probe.options.private, INTACT))

    def opening(self, path: str) -> None:
        """Call it before the file is opened for writing."""
        if not re.search(LOGS, path):
            self._guarded(self._open, path)

    def write_state(self, path: str, is_done: bool | None) -> None:
        """A library's function begins to write a state (None), has written it (True), or has failed (False)."""
        self._guarded(self._write_state, path, is_done)

    def renaming(self, source: str, target: str) -> None:
        self._guarded(self._rename, source, target)

    def settle(self) -> None:
        """Note the files that have been closed."""
        if not self._is_quiet():
            self._guarded(self._settle)

    def go_on(self) -> None:
        """Call it when the trainer has finished a step."""
        if save := self._current.get(False):
            self._guarded(self._end, save)

    def _is_quiet(self) -> bool:
        return all(save.is_quiet and not save.open for save in self._saves())

    def await_background(self) -> None:
        began = time.monotonic()
        while time.monotonic() - began < _MOST_WAITED_SECONDS:
            self.settle()
            if self._is_quiet() and time.monotonic() - began > _QUIET_SECONDS:
                return
            time.sleep(0.1)

    def _open(self, path: str) -> _Save:
        # With no steps between them, only its having been closed parts two saves over one file.
        if any(path in one.open and not one.step for one in self._current.values()):
            self._settle()
        save = next((one for one in self._current.values() if path in one.open), None) or self._save_for(path)
        if len(save.open) + len(save.closed) > _MOST_FILES:
            raise OSError
        save.shapes[shape_of(path)], save.open[path] = path, (get_ident(), _date_of(path))
        save.closed.discard(path)
        save.touched, save.is_quiet = time.monotonic(), False
        if path.endswith(STATE_ENDINGS):
            save.states.add(path)
        self._tell(save, {"opened": path, "is_state": path in save.states})
        self._health.beat()
        return save

    def _save_for(self, path: str) -> _Save:
        if get_ident() == self._main_thread:
            self.before_a_file()
        step, is_of_a_helper = self._health.step_of_the_trainer()
        is_in_background = is_of_a_helper or get_ident() != self._main_thread
        save = self._current.get(is_in_background)
        is_of_this_step = save and step and save.step == step
        # Where no step lies between two saves, or one goes on beside the steps, a name that comes again tells.
        if save and not is_of_this_step and (shape_of(path) in save.shapes or (step and not is_in_background)):
            self._end(save)
        return self._current.setdefault(is_in_background, _Save(step, is_in_background))

    def _write_state(self, path: str, is_done: bool | None) -> None:
        if is_done is None:
            save = self._open(path)
            save.held.add(path)
            save.states.add(path)
            self._tell(save, {"opened": path, "is_state": True})
            return
        for save in self._saves():
            if path in save.held and is_done:
                save.held.remove(path)
            elif path in save.held:
                # It stays open in the record.
                save.held.remove(path)
                save.open.pop(path, None)
        self._settle()

    def _rename(self, source: str, target: str) -> None:
        self._settle()
        for save in self._saves():
            moved = {path: target + path[len(source) :] for path in (*save.open, *save.closed) if _is_in(path, source)}
            for old, new in moved.items():
                self._move(save, old, new)
            if moved:
                return
        # Native code has written it, unless an earlier save is moved aside.
        for path in _files_at(source):
            if (_date_of(path) or 0) > self._newest_date and not re.search(LOGS, new := target + path[len(source) :]):
                self._open(new)

    def _move(self, save: _Save, old: str, new: str) -> None:
        is_a_state = old in save.states or new.endswith(STATE_ENDINGS)
        if not save.step:
            save.shapes.pop(shape_of(old), None)
        save.closed.discard(old)
        save.states.discard(old)
        opened = save.open.pop(old, None)
        if (not save.step or save.is_in_background) and shape_of(new) in save.shapes:
            # Only its final name shows that it begins the next save.
            self._tell(save, {"closed": old, "file": None})
            status, save = _status_of(old), self._save_for(new)
            self._tell(save, {"closed": old, "file": status and [status.st_size, status.st_mtime_ns]})
        save.shapes[shape_of(new)] = new
        if opened:
            save.open[new] = opened
        else:
            save.closed.add(new)
        if is_a_state:
            save.states.add(new)
        self._tell(save, {"renamed": old, "to": new, "is_state": is_a_state})

    def _saves(self) -> list[_Save]:
        return [*self._current.values(), *self._unfinished]

    def _settle(self) -> None:
        waiting = [(save, path) for save in self._saves() for path in list(save.open)]
        before = {path: _status_of(path) for _, path in waiting}
        in_use = set(_files_being_written()) if waiting else set()
        for save, path in waiting:
            status, (thread, date) = before[path], save.open.get(path, (0, None))
            # Another thread may be just about to open it.
            has_begun = thread == get_ident() or (status and status.st_mtime_ns != date)
            if path in save.held or not has_begun or (status and (status.st_dev, status.st_ino) in in_use):
                continue
            save.open.pop(path, None)
            save.touched, save.is_quiet = time.monotonic(), False
            if status:
                save.closed.add(path)
                self._newest_date = max(self._newest_date, status.st_mtime_ns)
            self._tell(save, {"closed": path, "file": status and [status.st_size, status.st_mtime_ns]})
        self._unfinished = [save for save in self._unfinished if save.open]
        self._note_growth(sum(status.st_size for status in before.values() if status))
        for save in self._current.values():
            if not save.is_quiet and time.monotonic() - save.touched > _QUIET_SECONDS:
                save.is_quiet = True
                # The next step would tell better.
                if save.is_in_background or not save.step:
                    self._tell(save, {"is_quiet": True})

    def _note_growth(self, size: int) -> None:
        """A long save is no stall."""
        if size > self._open_bytes:
            self._health.beat()
        self._open_bytes = size

    def _end(self, save: _Save) -> None:
        self._settle()
        self._current.pop(save.is_in_background, None)
        # A file that stays open and holds no state is a log.
        for path in save.open.keys() - save.states if not save.is_in_background else ():
            del save.open[path]
            self._tell(save, {"closed": path, "file": None})
        if save.open:
            self._unfinished.append(save)
        self._tell(save, {"went_on": True})
        if save.path:
            if save.states and self._probe.options.finds_its_end:
                self.steps_with_states.add(save.step)
            kept = self._kept[bool(save.states)]
            kept.append(save.path)
            if len(kept) > _MOST_KEPT:
                os.unlink(kept.popleft())
            if not save.step:
                self.after_a_save(save.number)

    def _tell(self, save: _Save, event: dict[str, Any]) -> None:
        options = self._probe.options
        save.events.append({**event, "time": time.time()})
        if not save.path and (save.states or options.notes_saves):
            self._count += 1
            save.number, save.path = self._count, self._probe.new_path("save", is_private=not options.is_spread)
            place = {"step": save.step, "number": save.number, "attempt": options.attempt}
            save.events.insert(0, {**place, "is_in_background": save.is_in_background})
        if save.path:
            events, save.events = save.events, []
            with open(save.path, "ab") as file:
                file.write("".join(f"{json.dumps(one)}\n" for one in events).encode())


def _is_in(path: str, place: str) -> bool:
    return path == place or path.startswith(f"{place}/")


def _status_of(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.stat(path)
    return None


def _date_of(path: str) -> int | None:
    status = _status_of(path)
    return status.st_mtime_ns if status else None


def _files_at(path: str) -> Iterator[str]:
    if os.path.isdir(path):
        yield from (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    else:
        yield path


def _files_being_written() -> Iterator[tuple[int, int]]:
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.lstat(link := f"/proc/self/fd/{number}").st_mode & 0o200:
                status = os.stat(link)
                yield status.st_dev, status.st_ino
