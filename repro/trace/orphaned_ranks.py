"""Telling the ranks that a dead launcher has left from what the job has detached on purpose, such as a backup.

Both are orphans in sessions of their own. A rank got its number from its parent, which had none. What a rank starts
only inherits that number, so each process's origin is noted while its parent still lives.
"""

from __future__ import annotations

import os
from contextlib import suppress

from repro.trace.process_tree import ProcessTree, all_pids, process_of

# How long the end of a launch waits for its ranks, unless --grace says otherwise.
RANKS_SECONDS = 20
_RANK_VARIABLES = (
    *(b"RANK=", b"LOCAL_RANK=", b"OMPI_COMM_WORLD_RANK=", b"PMI_RANK=", b"PMIX_RANK="),
    *(b"PADDLE_TRAINER_ID=", b"HOROVOD_RANK="),
)


class OrphanedRanks:
    def __init__(self, tree: ProcessTree, environ: dict[str, str]) -> None:
        """Make it before the launch starts with that environment."""
        self._tree = tree
        self._of_the_launch = _rank_variables([os.fsencode(f"{name}={value}") for name, value in environ.items()])
        self._known = all_pids()
        # The rank variables of each process's parent; None where that parent was gone before the launcher.
        self._inherited: dict[int, set[bytes] | None] = {}

    def look(self) -> None:
        """Note the origin of each new process."""
        pids, ours = all_pids(), os.getpid()
        for pid in self._inherited.keys() - pids:
            del self._inherited[pid]
        for process in filter(None, map(process_of, sorted(pids - self._known))):
            if process.parent in self._inherited:
                self._inherited[process.pid] = _variables_of(process.parent)
            elif process.parent == ours and process_of(self._tree.leader):
                self._inherited[process.pid] = None
        self._known = pids

    def find(self, is_a_launcher: bool) -> set[int]:
        """Return the ranks that have lost their parent. A program that only starts ranks has no other children."""
        found = set()
        for pid, process in self._tree.living().items():
            if process.parent != os.getpid() or pid == self._tree.leader:
                continue
            own, inherited = _variables_of(pid), self._inherited.get(pid, self._of_the_launch)
            is_rank = is_a_launcher if own == self._of_the_launch else inherited not in (None, own)
            if is_rank:
                found.add(pid)
        return found


def _variables_of(pid: int) -> set[bytes]:
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        return _rank_variables(file.read().split(b"\0"))
    return set()


def _rank_variables(entries: list[bytes]) -> set[bytes]:
    return {entry for entry in entries if entry.startswith(_RANK_VARIABLES)}
