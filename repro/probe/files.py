"""Noting the project's files that the trainer reads and writes."""

from __future__ import annotations

import atexit
import os
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator

from .caches import hf_home, home_of, named_caches
from .health import Health
from .imports import wrap
from .saves import Saves
from .state import Probe, is_library

_OUTERMOST = ("<module>", "_run_module_as_main")
# A folder stands for its files, or its folders, once so many of them have been opened.
MOST_IN_A_FOLDER = 50
EVENTS_LIMIT_BYTES = 4 << 20
_MOST_REMEMBERED, _MOST_LISTED = 20_000, 50
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/", "/usr/local/cuda", "/lib/", "/run/", "/bin/")
_WRITING = os.O_WRONLY | os.O_RDWR
# What libraries pass between processes.
_IN_SHARED_MEMORY = tuple(
    f"/dev/shm/{name}" for name in ("torch_", "sem.", "psm_", "pym-", "nccl-", "cuda.", "paddle_")
)
_TEMPORARY = ("torchinductor_", "torchelastic_", "pymp-", "ray/")


class Files:
    def __init__(self, probe: Probe, health: Health) -> None:
        self._probe, self._health, self.saves = probe, health, Saves(probe, health)
        self._seen: set[tuple[str, bool]] = set()
        self._listed: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._folders: tuple[str, ...] = ()
        environments = [f"{prefix}/{part}/" for prefix in (sys.prefix, sys.base_prefix) for part in ("lib", "bin")]
        ours = [f"{folder}/" for folder in (probe.options.folder, probe.options.private) if folder]
        caches = [f"{os.path.abspath(folder)}/" for folder in named_caches(os.environ)]
        # `TRITON_CACHE_DIR=.` does not make the project a cache.
        caches = [folder for folder in caches if not f"{os.getcwd()}/".startswith(folder)]
        temporary = [f"{os.environ.get('TMPDIR', '/tmp').rstrip('/')}/{name}" for name in _TEMPORARY]
        logins = [f"{hf_home(os.environ)}/{name}" for name in ("token", "stored_tokens", ".")]
        settings = f"{home_of(os.environ)}/.config/"
        self._passed = (*environments, *ours, *caches, *temporary, *logins, settings, *_IN_SHARED_MEMORY)
        self._is_full = self._has_seen_an_error = False
        # The file to which a library's function last wrote a state.
        self.state_path = ""

    def _is_passed(self, path: str) -> bool:
        is_the_systems = path.startswith(_SYSTEM) and not path.startswith("/dev/shm/")
        return is_the_systems or path.startswith(self._passed) or is_library(path)

    def install(self) -> None:
        attempt = self._probe.even_if_off

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open":
                path, mode, flags = arguments
                # `r+`, as in NumPy's memmap, is mostly for reading.
                is_written = bool(flags & _WRITING and (flags & os.O_CREAT or mode is None))
                self.note(path, is_written)
                if is_written and not flags & os.O_APPEND:
                    attempt(self._of_a_save, self.saves.opening, path)
            elif event in ("os.listdir", "os.scandir"):
                self._probe.safely(self._note_listing, arguments[0])
            elif event == "os.rename":
                attempt(self._renaming, *arguments[:2])
            elif event in ("os.kill", "os.killpg"):
                attempt(self.saves.settle)
            elif event == "sys.excepthook":
                self._note_error(*arguments[1:])

        sys.addaudithook(on_event)
        atexit.register(self._print_a_lost_error)
        # These open their file in native code.
        after_import = self._probe.after_import
        after_import("torch", lambda torch: self._follow_torch(torch.serialization))
        after_import("safetensors.torch", self._follow_safetensors)
        after_import("pyarrow.parquet", lambda module: wrap(module, "read_table", self._reading))

    def _follow_torch(self, serialization: Any) -> None:
        """`torch.save` itself stays as it is, since pickle and TorchScript know it by its identity."""

        @contextmanager
        def writing(open_writer: Callable[[Any], Any], file: Any) -> Iterator[Any]:
            with self._writing_state(file), open_writer(file) as writer:
                yield writer

        wrap(serialization, "_open_zipfile_writer", writing)

    def _follow_safetensors(self, module: Any) -> None:
        def saving(save_file: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with self._writing_state(args[1] if args[1:] else kwargs.get("filename")):
                return save_file(*args, **kwargs)

        wrap(module, "save_file", saving)
        wrap(module, "load_file", self._reading)

    def _reading(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.note(args[0] if args else kwargs.get("filename", kwargs.get("source")), False)
        return read(*args, **kwargs)

    @contextmanager
    def _writing_state(self, file: Any) -> Iterator[None]:
        path, is_done = file if hasattr(file, "__fspath__") else getattr(file, "name", file), False
        self.note(path, True)
        self.state_path = _absolute(path)
        self._probe.even_if_off(self._of_a_save, self.saves.write_state, path, None)
        try:
            yield
            is_done = True
        finally:
            self._probe.even_if_off(self._of_a_save, self.saves.write_state, path, is_done)

    def _of_a_save(self, note: Callable[..., None], given: Any, *more: Any) -> None:
        path = _absolute(given)
        if path and not self._is_passed(path) and "/__pycache__/" not in path:
            note(path, *more)

    def _note_listing(self, given: Any) -> None:
        """An import lists the folders of code."""
        if len(self._listed) >= _MOST_LISTED or sys._getframe(3).f_code.co_filename.startswith("<frozen importlib"):
            return
        path = _absolute(given or ".")
        if path and path not in self._listed and not self._is_passed(f"{path}/"):
            self._listed.add(path)
            self._probe.events.write({"event": "listed", "path": path, "name": os.path.relpath(path)})

    def _renaming(self, source: Any, target: Any) -> None:
        self._of_a_save(lambda path: self.saves.renaming(_absolute(source), path), target)

    def _note_error(self, *error: Any) -> None:
        """A loader's signal handler may raise once more meanwhile, and then Python would print no traceback."""
        for _ in range(2):
            with suppress(Exception):
                self._has_seen_an_error = True
                self._probe.safely(self._health.note_error, *error)
                return

    def _print_a_lost_error(self) -> None:
        """Python prints no traceback if a signal handler raises as our audit hook is entered."""
        trace = None if self._has_seen_an_error else getattr(sys, "last_traceback", None)
        # A debugger and pytest keep errors there too, but those were caught inside the program.
        if trace and trace.tb_frame.f_code.co_name in _OUTERMOST and not trace.tb_frame.f_back:
            self._note_error(sys.last_type, sys.last_value, trace)
            sys.excepthook(sys.last_type, sys.last_value, trace)  # type: ignore[arg-type]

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
        if is_library(os.fsdecode(given)) or not (path := _absolute(given)):
            return
        if self._is_passed(path) or (not is_written and path.startswith(self._folders)):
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
        self._is_full = len(self._seen) > _MOST_REMEMBERED or self._probe.events.whole_size() > EVENTS_LIMIT_BYTES
        self._probe.events.write({"event": "too-many-files"} if self._is_full else event)


def _absolute(given: Any) -> str:
    """Return the path, or nothing for a descriptor, or where the working directory is gone."""
    with suppress(OSError, TypeError):
        return os.path.abspath(os.fsdecode(given))
    return ""
