"""Choosing the processes that get a signal, so that each trainer gets it once and can still print."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from repro.run.pipes import writers_by_reader
from repro.run.process_tree import Process, Processes, ancestors, send, with_descendants


class Recipients:
    """A run's processes at one moment. `leader` is the program that we started, or 0."""

    def __init__(self, processes: Processes, leader: int) -> None:
        self.processes, self._leader = processes, leader
        self._parents = {process.parent for process in processes.values()}

    @cached_property
    def pass_throughs(self) -> set[int]:
        """Each is the parent of one launch of a script."""
        return {pid for pid, process in self.processes.items() if _is_pass_through(process)}

    @cached_property
    def timeouts(self) -> set[int]:
        """`timeout` would send the signal twice more, also to the readers in its group. It ends with its child."""
        return {pid for pid, process in self.processes.items() if process.name == "timeout" and pid in self._parents}

    @cached_property
    def first(self) -> set[int]:
        """The groups of the program and its launches. A launcher passes the signal to the workers in other groups."""
        groups = {self._leader, *(self.processes[pid].group for pid in self.pass_throughs | self.timeouts)}
        return {pid for pid, process in self.processes.items() if process.group in groups}

    @cached_property
    def readers(self) -> set[int]:
        """Those whose writers still run. The trainer of `yes | python train.py` is not one."""
        writers = writers_by_reader(self.processes)
        writers.pop(self._leader, None)
        launches = with_descendants(self.pass_throughs, self.processes)
        starters = {parent.pid for pid in self.pass_throughs for parent in ancestors(pid, self.processes)}
        trainers = (launches | starters) - _downstream(launches, writers)
        return with_descendants(writers.keys() - trainers, self.processes)

    def handling(self, number: int) -> set[int]:
        """Those with a handler, except for a worker whose launcher has one."""
        handlers = {pid for pid, process in self.processes.items() if process.handles(number)}
        handlers -= self.pass_throughs | self.timeouts
        chosen = handlers & self.first
        for worker in sorted(handlers - self.first):
            for parent in ancestors(worker, self.processes):
                if parent.pid in handlers:
                    break
                if parent.pid in self.first:
                    chosen.add(worker)
                    break
        return chosen

    def send(self, pids: Collection[int], number: int) -> None:
        chosen = [process for pid, process in self.processes.items() if pid in pids and pid not in self.timeouts]
        # A pass-through must know of our signal before its launch ends, and before the script repeats the signal.
        chosen.sort(key=lambda process: process.pid not in self.pass_throughs)
        left_out = {process.group for pid, process in self.processes.items() if pid not in pids or pid in self.timeouts}
        # A signal to a whole group also reaches a child that was forked since the listing.
        whole = {self._leader} - left_out
        for target in dict.fromkeys(-process.group if process.group in whole else process.pid for process in chosen):
            send(target, number)


def pass_on(number: int, processes: Processes, leader: int) -> None:
    """For a signal that is not meant to end anything. If nothing handles it, it has its usual effect."""
    recipients = Recipients(processes, leader)
    chosen = recipients.handling(number) or recipients.first - recipients.readers
    above = {parent.pid for pid in chosen for parent in ancestors(pid, processes)}
    recipients.send(chosen | (above & recipients.pass_throughs), number)


def _is_pass_through(process: Process) -> bool:
    # Reading the command line of a process that is stuck in a driver may block.
    if process.threads > 1 or process.state == "D":
        return False
    with suppress(OSError, IndexError), open(f"/proc/{process.pid}/cmdline", "rb") as file:
        return file.read().split(b"\0")[3].endswith(b"/trace/pass_through.py")
    return False


def _downstream(sources: set[int], writers: dict[int, set[int]]) -> set[int]:
    found: set[int] = set()
    while more := {reader for reader in writers.keys() - found if writers[reader] & (sources | found)}:
        found |= more
    return found
