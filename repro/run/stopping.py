"""Ending a run's processes in order: its launches, what they leave behind, and last the readers of their output."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable

from repro import messages
from repro.run.process_tree import Processes, ancestors, send
from repro.run.recipients import Recipients

LAST_CHANCE_SECONDS = 3
POLL_SECONDS = 0.05
# A reader ends by itself once its writers have. One that does not may be a trainer that `yes` was feeding.
_READER_SECONDS = 2

# Waits up to so many seconds for a condition, and says whether it came true.
WaitFor = Callable[[Callable[[], bool], float], bool]


class Stop:
    def __init__(self, living: Callable[[], Processes], leader: int) -> None:
        self._living, self._leader = living, leader
        self._now = Recipients(living(), leader)
        self._first_parents = {pid: process.parent for pid, process in self._now.processes.items()}
        # The signal that each process is still to get, and the last that it got.
        self._due: dict[int, int] = {}
        self._sent: dict[int, int] = {}
        self._last_reading: dict[int, float] = {}

    def begin(self, number: int, signalled_group: int | None = None) -> None:
        """`signalled_group` has had the signal from the terminal."""
        for pid in self._now.first:
            if self._now.processes[pid].group == signalled_group:
                self._note_sent(pid, number)
            else:
                self._due[pid] = number
        self._send_due()
        for pid, process in self._now.processes.items():
            if process.is_paused:
                send(pid, signal.SIGCONT)

    def finish(self, grace: float, wait_for: WaitFor) -> None:
        if wait_for(self._advance, grace):
            return
        # A second SIGTERM would break into a trainer that is saving after the first.
        self._due = {pid: signal.SIGTERM for pid in self._now.processes if self._sent.get(pid) != signal.SIGTERM}
        self._send_due()
        if not wait_for(self._advance, LAST_CHANCE_SECONDS):
            self._kill()

    def _advance(self) -> bool:
        """Gives whether all have ended."""
        self._look()
        processes = self._now.processes
        is_saving = any(pid in processes for pid in self._sent.keys() - self._now.pass_throughs - self._now.timeouts)
        for pid in processes.keys() - self._sent.keys() - self._due.keys():
            # A server that was started apart from the trainer may be needed for the checkpoint.
            if not is_saving or self._has_lost_its_launcher(pid):
                self._due[pid] = signal.SIGTERM
        self._send_due()
        return not processes

    def _look(self) -> None:
        processes = self._living()
        if processes.keys() != self._now.processes.keys():
            self._note_readers()
            self._now = Recipients(processes, self._leader)

    def _has_lost_its_launcher(self, pid: int) -> bool:
        """Whether it, or a parent in its group that has had no signal either, became an orphan during the stop."""
        processes = self._now.processes
        for process in (processes[pid], *ancestors(pid, processes)):
            if process.pid in self._sent or process.group != processes[pid].group:
                return False
            if self._first_parents.get(process.pid, process.parent) != process.parent:
                return True
        return False

    def _note_readers(self) -> None:
        self._last_reading |= dict.fromkeys(self._now.readers, time.monotonic())

    def _send_due(self) -> None:
        self._note_readers()
        lately = time.monotonic() - _READER_SECONDS
        spared = {pid for pid, when in self._last_reading.items() if when > lately}
        ready = {pid: self._due.pop(pid) for pid in self._due.keys() & self._now.processes.keys() - spared}
        for number in set(ready.values()):
            self._now.send({pid for pid in ready if ready[pid] == number}, number)
        for pid, number in ready.items():
            self._note_sent(pid, number)

    def _note_sent(self, pid: int, number: int) -> None:
        # A script's background jobs ignore SIGINT, and those under nohup SIGHUP. They still need SIGTERM.
        if number == signal.SIGTERM or pid == self._leader or not self._now.processes[pid].ignores(number):
            self._sent[pid] = number

    def _kill(self) -> None:
        began = time.monotonic()
        # Repeated, since a process may fork between the listing and the signal.
        while self._now.processes and (spent := time.monotonic() - began) < _READER_SECONDS + LAST_CHANCE_SECONDS:
            self._note_readers()
            for pid in self._now.processes:
                if spent > _READER_SECONDS or pid not in self._last_reading:
                    send(pid, signal.SIGKILL)
            time.sleep(POLL_SECONDS)
            self._look()
        if stuck := sorted(self._now.processes):
            messages.warn(f"processes {stuck} outlived SIGKILL; they may be stuck in a driver")
