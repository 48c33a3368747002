"""The parent of a script's launch: it passes signals on, and ends a dead launcher's ranks."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import os
import sys
import time
from collections.abc import Callable

from repro.trace.held_pipes import HeldPipes
from repro.trace.orphaned_ranks import RANKS_SECONDS, OrphanedRanks
from repro.trace.process_tree import ProcessTree, process_of, send, signal_at_parents_end
from repro.trace.witness import FORWARDED, STOP_SIGNALS, Witness

_WAITED = {*FORWARDED, signal.SIGCHLD}
_LOOK_SECONDS = 0.1
# A script's trap repeats the runner's signal within this time.
_REPEAT_SECONDS = 2
_RUNNER_SECONDS = 10
# `pkill` signals one process after another, and the program may be dead before the witness has its turn.
_SENDER_SECONDS = 0.3


def become(argv: list[str], environ: dict[str, str]) -> int:
    """Replace this process by the program."""
    # Python ignores these, and a program expects otherwise.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, environ)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


class Launch:
    def __init__(self, tree: ProcessTree, runner: int, is_runner_killed: Callable[[], bool]) -> None:
        self._tree, self._runner, self._is_runner_killed = tree, runner, is_runner_killed
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _WAITED)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._pipes = HeldPipes()
        # When the runner sent each signal, and the signals that came from anyone else.
        self._from_runner: dict[int, float] = {}
        self._from_others: set[int] = set()

    def has_had(self, numbers: tuple[int, ...] = STOP_SIGNALS) -> bool:
        heeded = {number for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
        return not heeded.isdisjoint({*self._from_runner, *self._from_others})

    def run(self, argv: list[str], environ: dict[str, str]) -> int:
        """Return the program's status, which is negative for a signal."""
        self._ranks = OrphanedRanks(self._tree, environ)
        self._tree.leader = os.fork() or self._start(argv, environ)
        self._witness = Witness(argv, self._tree)
        while not (ended := os.waitpid(self._tree.leader, os.WNOHANG))[0]:
            self._wait(self._tree.leader)
        # The signal that ended it may be waiting for us too.
        self._from_others |= {self._witness.look(), *signal.sigpending()}
        code, deadline = os.waitstatus_to_exitcode(ended[1]), time.monotonic() + _SENDER_SECONDS
        while -code in STOP_SIGNALS and not self.has_had((-code,)) and time.monotonic() < deadline:
            self._wait(0)
        self._witness.close()
        self._pipes.look(self.has_had())
        return code

    def _start(self, argv: list[str], environ: dict[str, str]) -> int:
        # `kill -9 $!` reaches only our parent.
        signal_at_parents_end(signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        return become(argv, environ)

    def _wait(self, program: int) -> None:
        """Wait a moment, and pass on to `program` what comes meanwhile. It is 0 once the program has ended."""
        received = signal.sigtimedwait(_WAITED, _LOOK_SECONDS)
        self._from_others.add(self._witness.look())
        if not received:
            self._ranks.look()
            self._pipes.look(self.has_had())
            if self._is_runner_killed() and signal.SIGTERM not in self._from_runner:
                self._pass_on(signal.SIGTERM, self._runner, program)
        elif received.si_signo != signal.SIGCHLD:
            self._pass_on(received.si_signo, received.si_pid, program)
        elif received.si_pid != program:
            self._tree.living()

    def _pass_on(self, number: int, sender: int, program: int) -> None:
        now = time.monotonic()
        if sender == self._runner:
            is_repeat = number in self._from_others
            self._from_runner[number] = now
        else:
            is_repeat = now - self._from_runner.get(number, -_REPEAT_SECONDS) < _REPEAT_SECONDS
            self._from_others.add(number)
        if program and not is_repeat and not self._witness.has_seen(number):
            send(program, number)

    def end_ranks(self, is_a_launcher: bool, grace: float | None) -> None:
        """Send SIGTERM to the ranks that the launch has left, and wait for them."""
        ranks = self._ranks.find(is_a_launcher)
        for pid in ranks:
            send(pid, signal.SIGTERM)
        deadline = time.monotonic() + (RANKS_SECONDS if grace is None else grace)
        while (ranks := set(filter(process_of, ranks))) and time.monotonic() < deadline:
            self._wait(0)
        for pid in ranks if grace is not None else ():
            send(pid, signal.SIGKILL)
        self._pipes.look(self.has_had())

    def await_the_runner(self) -> None:
        """Keep the script from its next line until the runner has ended it."""
        deadline = time.monotonic() + _RUNNER_SECONDS
        while signal.SIGTERM not in self._from_runner and time.monotonic() < deadline:
            self._wait(0)
