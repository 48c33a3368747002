"""The processes of this node that have registered with the probe: their progress, memory and stacks."""

from __future__ import annotations

import json
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from repro.probe.health import BEAT, SIGNAL
from repro.probe.options import STACKS_WANTED

# The first look into torch's flight recorder imports modules.
_ANSWER_SECONDS, _POLL_SECONDS = 5, 0.05
_FRAME = re.compile(r'  File "(.*)", line ([0-9]+) in (.*)')


class Beat(NamedTuple):
    time: float
    step: int
    usual_seconds: float
    has_scaler: int
    nan_step: int
    # The last step that has come to a backward pass.
    begun: int


class Registered(NamedTuple):
    path: Path
    launch: int
    pid: int
    header: dict[str, Any]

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
        return list(self._known.values())

    def _note_beat(self, process: Registered) -> Beat | None:
        if beat := process.beat():
            self.last_beats[process.pid] = beat
        return beat

    def beats(self) -> list[Beat]:
        """Of the living ones that train."""
        return [beat for process in self.living() if (beat := self._note_beat(process))]

    def kill(self) -> None:
        for process in self.living():
            process.send(signal.SIGKILL)

    def stacks(self) -> list[dict[str, Any]]:
        """The run goes on."""
        processes = self.living()
        if not self._folder or not processes:
            return []
        with suppress(OSError):
            sizes = [process.path.stat().st_size for process in processes]
            for process in processes:
                process.path.with_suffix(".collectives").unlink(missing_ok=True)
                process.send(SIGNAL)
            (self._folder / STACKS_WANTED).write_text("")
            deadline = time.monotonic() + _ANSWER_SECONDS
            while time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                if all(map(_has_answered, processes, sizes)):
                    break
            return list(map(_state, processes, sizes))
        return []


def _has_answered(process: Registered, size: int) -> bool:
    is_a_rank = process.path.with_suffix(".joined").exists()
    has_all = process.path.stat().st_size > size and (
        not is_a_rank or process.path.with_suffix(".collectives").exists()
    )
    return has_all or not process.is_alive()


def _state(process: Registered, size: int) -> dict[str, Any]:
    beat, header = process.beat(), process.header
    state = {"pid": process.pid, "launch": process.launch, "step": beat and beat.step, "begun": beat and beat.begun}
    state |= {name: header[name] for name in ("rank", "world", "parent", "is_forked")}
    with suppress(OSError, ValueError):
        state |= json.loads(process.path.with_suffix(".collectives").read_bytes())
    with process.path.open("rb") as file:
        file.seek(size)
        threads = file.read().decode(errors="replace").split("\n\n")
    # The main thread comes last.
    return {**state, "frames": list(_frames(threads[-1]))}


def _frames(text: str) -> Iterator[list[Any]]:
    """From the innermost: each one's file, line and function."""
    for match in filter(None, map(_FRAME.fullmatch, text.splitlines())):
        yield [match[1].encode().decode("unicode_escape", "replace"), int(match[2]), match[3]]
