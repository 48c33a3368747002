"""Grouping the files that a trainer writes into saves, each with the step that came before it."""

from __future__ import annotations

import os
import re
import threading
import time
from contextlib import suppress
from itertools import islice
from typing import Callable, Iterator

from .state import Probe

WEIGHT_ENDINGS = (
    *(".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".pdparams", ".npy", ".npz", ".h5", ".keras", ".msgpack"),
    *(".onnx", ".gguf", ".pkl", ".pickle", ".joblib", ".model", ".ubj", ".cbm"),
)
_STATE_ENDINGS = (*WEIGHT_ENDINGS, ".distcp", ".pdopt", ".pth.tar")
_MOST_FILES, _EVENTS_LIMIT_BYTES = 500, 2 << 20
_QUIET_SECONDS, _MOST_WAITED_SECONDS = 2, 600


class Saves:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self.step = 0
        # Called after each save of a trainer that has taken no step.
        self.after_a_save: Callable[[int], None] = lambda number: None
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        # Each path, and whether a framework's own function wrote it.
        self._paths: dict[str, bool] = {}
        self._shapes: dict[str, str] = {}
        self._count, self._last_write, self._is_in_background = 0, 0.0, False

    def add(self, path: str, holds_state: bool = False, renamed_from: str = "") -> None:
        """Before the write takes place."""
        shape = re.sub(r"[0-9]+", "0", path)
        # With no step to tell two saves apart, a name that comes again begins the next.
        if not self.step and shape in self._shapes and (self._shapes[shape] != path or len(self._shapes) > 1):
            self.close()
        if len(self._paths) < _MOST_FILES:
            self._shapes[shape] = path
            self._paths[path] = holds_state or self._paths.get(path, False) or self._paths.get(renamed_from, False)
        self._last_write = time.monotonic()
        self._is_in_background |= threading.current_thread() is not threading.main_thread()

    def close(self) -> None:
        """Once the files are there: at the end of the next step, or of the process."""
        if not self._paths:
            return
        paths, self._paths, self._shapes = self._paths, {}, {}
        files = dict(islice((file for path in list(paths) for file in _files_at(path)), _MOST_FILES))
        states = [path for path in files if paths.get(path) or path.endswith(_STATE_ENDINGS)]
        is_in_background, self._is_in_background = self._is_in_background, False
        is_wanted = states or (files and self._probe.options.notes_saves)
        if is_wanted and self._probe.events.size() < _EVENTS_LIMIT_BYTES:
            self._count += 1
            save = {"step": self.step, "number": self._count, "files": files, "states": states}
            self._probe.events.write({"event": "saved", **save, "is_in_background": is_in_background})
            if not self.step:
                self.after_a_save(self._count)

    def await_background(self) -> None:
        began = time.monotonic()
        while (now := time.monotonic()) - began < _MOST_WAITED_SECONDS:
            if now - max(began, self._last_write) > _QUIET_SECONDS and not any(map(_is_a_state, _open_files())):
                return
            time.sleep(0.1)


def _files_at(path: str) -> Iterator[tuple[str, int]]:
    """With their sizes. A folder is one that was renamed into place."""
    inner = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in inner if os.path.isdir(path) else [path]:
        with suppress(OSError):
            yield file, os.path.getsize(file)


def _open_files() -> Iterator[str]:
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.lstat(link := f"/proc/self/fd/{number}").st_mode & 0o200:
                yield os.readlink(link)


def _is_a_state(path: str) -> bool:
    return any(ending in os.path.basename(path) for ending in (*_STATE_ENDINGS, ".tmp"))
