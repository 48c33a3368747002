"""The processes of this node that have registered with the probe: their progress, memory and stacks."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from repro.probe.health import BEAT, SIGNAL
from repro.probe.options import INTACT, STACKS_WANTED

# The first look into torch's flight recorder imports modules.
_ANSWER_SECONDS, _SIGNAL_SECONDS, _POLL_SECONDS = 5, 1, 0.05
_FRAME = re.compile(r'  File "(.*)", line ([0-9]+) in (.*)')


class Beat(NamedTuple):
    time: float
    step: int
    usual_seconds: float
    has_scaler: int
    nan_step: int
    # The last step that has come to a backward pass.
    begun: int
    backward_passes: int = 0
    batches: int = 0


class Progress(NamedTuple):
    steps: int
    backward_passes: int


class Registered(NamedTuple):
    path: Path
    launch: int
    pid: int
    header: dict[str, Any]

    @property
    def answer(self) -> Path:
        return self.path.with_suffix(".answer")

    def is_alive(self) -> bool:
        """Another program with its number, or one that it has become, does not have the file."""
        with suppress(OSError):
            return os.path.samefile(f"/proc/{self.pid}/fd/{self.header['descriptor']}", self.path)
        return False

    def beat(self) -> Beat | None:
        with suppress(OSError):
            content = self.path.with_suffix(".beat").read_bytes()
            return Beat(*BEAT.unpack(content)) if len(content) == BEAT.size else None
        return None

    def memory(self) -> int:
        with suppress(OSError), open(f"/proc/{self.pid}/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return 0

    def send(self, number: int) -> None:
        with suppress(OSError):
            if self.is_alive():
                os.kill(self.pid, number)


class Ranks:
    def __init__(self, folder: str) -> None:
        """`folder` is the probe's private one, or empty where it is off."""
        self._folder = Path(folder) if folder else None
        self._known: dict[Path, Registered] = {}
        self.last_beats: dict[int, Beat] = {}

    @property
    def is_intact(self) -> bool:
        """Tell whether the folder still has all that the processes put there."""
        return not self._folder or (self._folder / INTACT).exists()

    def living(self) -> list[Registered]:
        for path in self._folder.glob("*.stack") if self._folder else ():
            with suppress(OSError, ValueError), path.open("rb") as file:
                launch, pid = map(int, path.stem.split("-"))
                process = Registered(path, launch, pid, json.loads(file.readline()))
                if process.is_alive():
                    self._known[path] = process
                    continue
                self._known.pop(path, None)
                self._note_beat(process)
                if not os.path.exists(f"/proc/{pid}"):
                    path.unlink()
                    process.answer.unlink(missing_ok=True)
        return list(self._known.values())

    def _note_beat(self, process: Registered) -> Beat | None:
        if beat := process.beat():
            self.last_beats[process.pid] = beat
        return beat

    def beats(self) -> list[Beat]:
        """Of the living ones that train."""
        return [beat for process in self.living() if (beat := self._note_beat(process))]

    def progress(self) -> Progress:
        """Return the furthest that any has come, as it was last read."""
        beats = list(self.last_beats.values())
        return Progress(max((one.step for one in beats), default=0), sum(one.backward_passes for one in beats))

    def kill(self) -> None:
        for process in self.living():
            process.send(signal.SIGKILL)

    def stacks(self, is_condemned: bool) -> list[dict[str, Any]]:
        """Ask each process's hidden thread. Only a run that is about to be ended gets a signal, which may crash it."""
        processes = self.living()
        if not self._folder or not processes:
            return []
        with suppress(OSError):
            for process in processes:
                process.answer.unlink(missing_ok=True)
            (self._folder / STACKS_WANTED).write_text("")
            _await(lambda: all(one.answer.exists() or not one.is_alive() for one in processes), _ANSWER_SECONDS)
            return [{**_place(process), **_answer_of(process, is_condemned)} for process in processes]
        return []


def _await(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _place(process: Registered) -> dict[str, Any]:
    beat, header = process.beat(), process.header
    place = {"pid": process.pid, "launch": process.launch, "step": beat and beat.step, "begun": beat and beat.begun}
    place |= {"passes": beat and beat.backward_passes, "batches": beat and beat.batches}
    return place | {name: header[name] for name in ("rank", "world", "parent", "is_forked")}


def _answer_of(process: Registered, is_condemned: bool) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(process.answer.read_bytes()))
    frames = _by_py_spy(process.pid) or (_by_a_signal(process) if is_condemned else [])
    return {"frames": frames, "holds_the_gil": process.is_alive()}


def _by_py_spy(pid: int) -> list[list[Any]]:
    with suppress(OSError, ValueError, LookupError, subprocess.SubprocessError):
        argv = ["py-spy", "dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(pid)]
        threads = json.loads(subprocess.run(argv, capture_output=True, timeout=_ANSWER_SECONDS).stdout)
        main = next((one for one in threads if one["os_thread_id"] == pid), threads[-1])
        return [[frame["filename"], frame["line"], frame["name"]] for frame in main["frames"]]
    return []


def _by_a_signal(process: Registered) -> list[list[Any]]:
    with process.path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        process.send(SIGNAL)
        _await(lambda: process.path.stat().st_size > size, _SIGNAL_SECONDS)
        time.sleep(_POLL_SECONDS)
        # The main thread comes last.
        return list(_frames(file.read().decode(errors="replace").split("\n\n")[-1]))


def _frames(text: str) -> Iterator[list[Any]]:
    """From the innermost: each one's file, line and function."""
    for match in filter(None, map(_FRAME.fullmatch, text.splitlines())):
        yield [match[1].encode().decode("unicode_escape", "replace"), int(match[2]), match[3]]
