"""Choosing the processes that get a signal which came to `repro` alone."""

from __future__ import annotations

import signal
from collections.abc import Collection, Iterable, Iterator, Mapping

from repro.run.process.signals import is_detached
from repro.trace.process_tree import Process, process_of
from repro.trace.witness import CHECKPOINT_SIGNALS

# A shell does not act on these while it waits, since a terminal would have sent them to its commands too.
_OF_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


class Recipients:
    def __init__(self, processes: Mapping[int, Process], program: int, launches: Collection[int]) -> None:
        """`processes` are the run's, each after its parent. `launches` are those that pass a script's through."""
        self.processes, self._program = processes, program
        self._launches = [pid for pid in launches if pid in processes]

    def of(self, number: int) -> list[int]:
        """Return the program, as if the signal had been sent to it, unless it could make no use of it."""
        program = process_of(self._program)
        if number in _OF_THE_KEYBOARD:
            # A shell goes on to its next line unless the last command of the pipeline has died of the signal.
            beside = (one.pid for one in self.outside_launches() if self._launches and not is_detached(one))
            return list(dict.fromkeys([self._program, *self.attached_launches(), *beside]))
        if number in CHECKPOINT_SIGNALS and program and not (program.handles(number) or program.ignores(number)):
            return self._handling(number) or [self._program]
        return [self._program]

    def attached_launches(self) -> list[int]:
        return self._with_their_shells(pid for pid in self._launches if not is_detached(self.processes[pid]))

    def program_and_launches(self) -> list[int]:
        program = [self._program] if self._program in self.processes else []
        return list(dict.fromkeys([*program, *self._with_their_shells(self._launches)]))

    def attached(self) -> set[int]:
        """Return all but what the job has detached. A launch counts also under `nohup`."""
        launched = {pid for pid, process in self.processes.items() if process.parent in self._launches}
        attached = {pid for pid, process in self.processes.items() if not is_detached(process)}
        return {*attached, *launched, *self.program_and_launches()}

    def outside_launches(self) -> list[Process]:
        inside = self.inside(self._launches)
        return [process for pid, process in self.processes.items() if pid not in inside]

    def inside(self, pids: Iterable[int]) -> set[int]:
        """Return these with their descendants."""
        found = set(pids)
        for pid, process in self.processes.items():
            if process.parent in found:
                found.add(pid)
        return found

    def _with_their_shells(self, launches: Iterable[int]) -> list[int]:
        """The shells come first, so that none goes on to its next line."""
        chosen = {pid for launch in launches for pid in (launch, *self._ancestors(launch))}
        return [pid for pid in self.processes if pid in chosen]

    def _ancestors(self, pid: int) -> Iterator[int]:
        while (pid := self.processes[pid].parent) in self.processes:
            yield pid

    def _handling(self, number: int) -> list[int]:
        """Return the launched processes that have a handler, but for a worker whose launcher has one too."""
        launched = self.inside(self._launches or [self._program]) - set(self._launches)
        handlers = {pid for pid in launched & self.processes.keys() if self.processes[pid].handles(number)}
        return [pid for pid in handlers if handlers.isdisjoint(self._ancestors(pid))]
