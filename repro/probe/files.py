"""Noting the project's files that the trainer reads and writes."""

from __future__ import annotations

import os
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from .health import Health
from .imports import wrap
from .saves import Saves
from .state import Probe, is_library

# A folder stands for its files, or its folders, once so many of them have been opened.
MOST_IN_A_FOLDER = 50
EVENTS_LIMIT_BYTES = 4 << 20
_MOST_REMEMBERED = 20_000
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/", "/usr/local/cuda", "/lib/", "/run/", "/bin/")
_WRITING = os.O_WRONLY | os.O_RDWR
# These open their file in native code. Each has the place of its path among the arguments.
_NATIVE = (
    ("torch", "save", 1, True),
    ("safetensors.torch", "save_file", 1, True),
    ("safetensors.torch", "load_file", 0, False),
    ("pyarrow.parquet", "read_table", 0, False),
)


class Files:
    def __init__(self, probe: Probe, health: Health) -> None:
        self._probe, self._health, self.saves = probe, health, Saves(probe)
        self._seen: set[tuple[str, bool]] = set()
        self._counts: Counter[str] = Counter()
        self._folders: tuple[str, ...] = ()
        home = os.path.expanduser("~")
        environments = [f"{prefix}/{part}/" for prefix in (sys.prefix, sys.base_prefix) for part in ("lib", "bin")]
        ours = [f"{folder}/" for folder in (probe.options.folder, probe.options.private) if folder]
        self._passed = (*_SYSTEM, *environments, f"{home}/.cache/", f"{home}/.config/", *ours)
        self._is_full = False

    def install(self) -> None:
        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open":
                path, mode, flags = arguments
                # `r+`, as in NumPy's memmap, is mostly for reading.
                is_written = bool(flags & _WRITING and (flags & os.O_CREAT or mode is None))
                self.note(path, is_written)
                if is_written and not flags & os.O_APPEND:
                    self._probe.safely(self._note_saved, path)
            elif event == "os.rename":
                self._probe.safely(self._note_saved, arguments[1], False, arguments[0])
            elif event == "sys.excepthook":
                self._note_error(*arguments[1:])

        sys.addaudithook(on_event)
        for name, function, place, is_written in _NATIVE:
            noting = partial(self._before_native, place, is_written)
            self._probe.after_import(name, partial(wrap, name=function, wrapper=noting))

    def _note_error(self, *error: Any) -> None:
        """A loader's signal handler may raise once more meanwhile, and then Python would print no traceback."""
        for _ in range(2):
            with suppress(Exception):
                self._probe.safely(self._health.note_error, *error)
                return

    def _before_native(
        self, place: int, is_written: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        file = args[place] if place < len(args) else kwargs.get("f", kwargs.get("filename"))
        self.note(file, is_written)
        if is_written:
            self._probe.safely(
                self._note_saved, file if hasattr(file, "__fspath__") else getattr(file, "name", file), True
            )
        return function(*args, **kwargs)

    def _note_saved(self, given: Any, holds_state: bool = False, renamed_from: Any = "") -> None:
        with suppress(OSError, TypeError):
            path, source = (os.path.abspath(os.fsdecode(one)) for one in (given, renamed_from))
            if not (is_library(path) or path.startswith(self._passed) or "/__pycache__/" in path or self._is_full):
                self.saves.add(path, holds_state, source)
                self._health.beat()

    def note(self, path: object, is_written: bool) -> None:
        if isinstance(path, (str, bytes, os.PathLike)) and not self._is_full:
            self._probe.safely(self._note, path, is_written)

    def note_those_in_use(self) -> None:
        """Native code has opened or mapped these, as Arrow, LMDB and HDF5 do."""
        with suppress(OSError), open("/proc/self/maps", "rb") as maps:
            for path in {line[line.find(b" /") + 1 : -1] for line in maps if b" /" in line and b".so" not in line}:
                self.note(path, False)
        for number in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                link = f"/proc/self/fd/{number}"
                if int(number) > 2 and os.path.isfile(link) and not os.lstat(link).st_mode & 0o200:
                    self.note(os.readlink(link), False)

    def _note(self, given: Any, is_written: bool) -> None:
        path = os.fsdecode(given)
        if is_library(path):
            return
        try:
            path = os.path.abspath(path)
        except OSError:
            return
        if path.startswith(self._passed) or (not is_written and path.startswith(self._folders)):
            return
        if "/__pycache__/" in path:
            if is_written or not path.endswith(".pyc"):
                return
            folder, _, name = path.rpartition("/__pycache__/")
            path = f"{folder}/{name.partition('.')[0]}.py"
        if (path, is_written) not in self._seen:
            self._seen.add((path, is_written))
            self._write_written(path) if is_written else self._write_read(path)

    def _write_written(self, path: str) -> None:
        self._write({"event": "written", "path": path, "job": self._probe.job})

    def _write_read(self, path: str) -> None:
        if not os.path.isfile(path):
            self._seen.remove((path, False))
            return
        status = os.stat(path)
        self._write({"event": "read", "path": path, "bytes": status.st_size, "modified": status.st_mtime})
        if not path.endswith(".py"):
            self._count_in(os.path.dirname(path))

    def _count_in(self, folder: str) -> None:
        self._counts[folder] += 1
        if f"{os.getcwd()}/".startswith(f"{folder.rstrip('/')}/"):
            return
        if self._counts[folder] == 1:
            self._count_in(os.path.dirname(folder))
        elif self._counts[folder] == MOST_IN_A_FOLDER:
            self._folders = (*(one for one in self._folders if not one.startswith(f"{folder}/")), f"{folder}/")
            self._write({"event": "read", "path": folder})

    def _write(self, event: dict[str, Any]) -> None:
        self._is_full = len(self._seen) > _MOST_REMEMBERED or self._probe.events.size() > EVENTS_LIMIT_BYTES
        self._probe.events.write({"event": "too-many-files"} if self._is_full else event)
