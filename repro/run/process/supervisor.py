"""Running one program to its end. It stays in the caller's process group, and its life is its own."""

from __future__ import annotations

import resource
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from repro import messages
from repro.errors import ReproError
from repro.run.observer import LaunchObserver
from repro.run.process.output import Capture, Logs
from repro.run.process.recipients import Recipients
from repro.run.process.signals import ignored_signals, is_detached, signal_queue
from repro.run.process.stopping import Countdown
from repro.trace import watchdog
from repro.trace.orphaned_ranks import RANKS_SECONDS, OrphanedRanks
from repro.trace.process_tree import ProcessTree, process_of, send, signal_at_parents_end
from repro.trace.witness import FORWARDED, STOP_SIGNALS, Witness

if TYPE_CHECKING:
    from repro.run.launch_server import LaunchServer

_WATCH_SECONDS, _POLL_SECONDS = 0.1, 0.02
# For what is about to happen by itself: a background job reaches its launch, a reader ends, a killed process goes.
_MOMENT_SECONDS = 3


class Outcome(NamedTuple):
    status: int
    # The first signal that asked the run to stop, or 0.
    stop_signal: int = 0
    died_of_a_signal: bool = False

    @property
    def stopped(self) -> bool:
        return bool(self.stop_signal)


class Leftovers(Enum):
    """What becomes of the processes that a program leaves running."""

    # They live on, but for those of a test run.
    KEPT = "kept"
    # Later steps need them.
    DAEMONS = "daemons"
    # The program stops them itself, unless it fails before that. Nobody waits for them.
    SERVERS = "servers"


class Program(NamedTuple):
    path: Path
    argv: Sequence[str]
    cwd: str
    environ: Mapping[str, str]
    leftovers: Leftovers = Leftovers.KEPT
    is_a_launcher: bool = False
    raises_core_limit: bool = False
    # Set for a script.
    launches: LaunchServer | None = None
    # Gives the run's status from the program's own.
    status_of: Callable[[Outcome], int] = lambda outcome: outcome.status


def supervise(program: Program, logs: Logs, observer: LaunchObserver) -> Outcome:
    ignored, capture = ignored_signals(), observer.capture(logs)
    with signal_queue() as wait, ProcessTree() as tree:
        ranks = OrphanedRanks(tree, dict(program.environ))
        child = _start(program, capture, ignored)
        tree.leader = child.pid
        with closing(Witness(list(program.argv), tree)) as witness, watchdog.outside_the_group():
            if capture:
                capture.start()
            # The rules load while a script gets to its first launch, which then reports any error of this.
            with suppress(ReproError):
                _ = observer.preflight
            signals = _Signals(wait, witness, ignored)
            return _Supervision(program, child, tree, ranks, signals, observer).follow(capture)


def _start(program: Program, capture: Capture | None, ignored: set[int]) -> subprocess.Popen[bytes]:
    def prepare() -> None:
        signal_at_parents_end(signal.SIGTERM)
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        if program.raises_core_limit:
            hard_limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
            resource.setrlimit(resource.RLIMIT_CORE, (hard_limit, hard_limit))

    try:
        return subprocess.Popen(
            [str(program.path), *program.argv[1:]],
            cwd=program.cwd,
            env=program.environ,
            stdout=capture.stdout if capture else None,
            stderr=capture.stderr if capture else None,
            # The job gets the descriptors that we got, such as MPI's and those of `<(...)`.
            close_fds=False,
            preexec_fn=prepare,
        )
    except OSError as error:
        if capture:
            capture.start()
        advice = "check the file and its #! line"
        raise ReproError(f"cannot start {program.path}: {error.strerror}; {advice}", 126) from None


class _Signals(NamedTuple):
    wait: Callable[[float], list[int]]
    witness: Witness
    # They are passed on, since the job may set a handler, but they stop nothing.
    ignored: set[int]


class _Supervision:
    def __init__(
        self,
        program: Program,
        child: subprocess.Popen[bytes],
        tree: ProcessTree,
        ranks: OrphanedRanks,
        signals: _Signals,
        observer: LaunchObserver,
    ) -> None:
        self._program, self._child, self._tree, self._ranks = program, child, tree, ranks
        self._signals, self._observer = signals, observer
        self._stop_signal = 0
        # A stop signal that came to us alone, which a script's launches get once the script has ended.
        self._due_to_launches = 0
        self._is_in_background = False
        self._told_ranks: set[int] = set()
        self._countdown: Countdown | None = None

    def follow(self, capture: Capture | None) -> Outcome:
        self._watch_while(lambda: self._child.poll() is None)
        if self._program.launches and self._program.leftovers is not Leftovers.SERVERS:
            self._await_launches()
        if not self._must_end():
            self._end_ranks()
            self._wait_for(lambda: not self._has_ranks_left() or self._must_end(), RANKS_SECONDS)
        if self._must_end() or self._leaves_too_much():
            self._end_everything()
        if capture:
            self._finish_copying(capture)
        outcome = self._outcome()
        if self._launches() and watchdog.may_release_the_caller() and self._program.leftovers is Leftovers.KEPT:
            return self._follow_in_the_background(outcome)
        return outcome

    def _outcome(self) -> Outcome:
        # The signal that ended the program may still be on its way to us.
        self._take_signals(0)
        self._wait_for(lambda: not self._signals.witness.is_ahead_of_us(), _MOMENT_SECONDS)
        code = self._child.wait()
        own = Outcome(128 - code if code < 0 else code, self._stop_signal, code < 0)
        self._observer.was_stopped |= own.stopped
        return own._replace(status=self._program.status_of(own))

    def _launches(self) -> set[int]:
        return self._program.launches.running() if self._program.launches else set()

    def _recipients(self) -> Recipients:
        return Recipients(self._tree.living(), self._child.pid, self._launches())

    def _await_launches(self) -> None:
        """Wait for those that the script has left running, unless they are meant to outlive it."""
        self._wait_for(self._has_settled, _MOMENT_SECONDS)
        if self._due_to_launches and not self._must_end():
            _signal(self._recipients().attached_launches(), self._due_to_launches)
        if watchdog.may_release_the_caller():
            self._watch_while(lambda: not all(map(self._lives_on, self._launches())))
            return
        self._watch_while(lambda: not all(self._stop_signal and self._lives_on(pid) for pid in self._launches()))
        if not self._must_end():
            _signal(self._launches(), signal.SIGTERM)
            self._watch_while(lambda: bool(self._launches()))

    def _has_settled(self) -> bool:
        """A job that was just put in the background needs a moment to reach its launch."""
        for _ in range(2):
            if not (recipients := self._recipients()).processes or self._stop_signal:
                return True
            if any(process.state in "RD" for process in recipients.outside_launches()):
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _lives_on(self, launch: int) -> bool:
        process = process_of(launch)
        return bool(process and (is_detached(process) or (self._stop_signal and process.ignores(self._stop_signal))))

    def _follow_in_the_background(self, outcome: Outcome) -> Outcome:
        self._observer.tell_that_it_goes_on()
        watchdog.release_the_caller(outcome.status)
        self._is_in_background, self._observer.was_stopped = True, False
        self._stop_signal, self._countdown = 0, None
        self._watch_while(lambda: bool(self._launches()))
        if self._must_end():
            self._end_everything()
        self._observer.was_stopped |= bool(self._stop_signal)
        return Outcome(self._program.status_of(Outcome(0, self._stop_signal)), self._stop_signal)

    def _end_ranks(self) -> None:
        """A script's launches end their own, unless they are killed outright."""
        launches = self._program.launches
        if launches.has_lost_a_launch() if launches else self._child.poll():
            ranks = self._ranks.find(self._program.is_a_launcher) - self._launches() - self._told_ranks
            if ranks:
                messages.warn(f"stopping {messages.counted(len(ranks), 'rank')} that the launcher left running")
                self._start_the_countdown(None if launches else self._observer.grace_of_ranks)
            _signal(ranks, signal.SIGTERM)
            self._told_ranks |= ranks

    def _has_ranks_left(self) -> bool:
        return bool(self._told_ranks and self._told_ranks & self._tree.living().keys())

    def _leaves_too_much(self) -> bool:
        if self._program.leftovers is Leftovers.SERVERS and self._child.returncode:
            return True
        if self._program.leftovers is Leftovers.DAEMONS or not self._observer.is_a_test:
            return False
        return not self._wait_for(lambda: not self._tree.living(), _MOMENT_SECONDS)

    def _must_end(self) -> bool:
        return bool(self._observer.reason or (self._countdown and self._countdown.is_over()))

    def _start_the_countdown(self, grace: float | None) -> None:
        """Only an option of the user's leads to SIGKILL."""
        if grace is not None and not self._countdown:
            self._countdown = Countdown(grace, self._tree)

    def _end_everything(self) -> None:
        """End the run, as an option of the user's asks: first the program and its launches, then what they leave."""
        countdown = self._countdown or Countdown(self._observer.grace, self._tree)
        if self._observer.reason and not self._stop_signal:
            self._stop_signal = signal.SIGTERM
            _signal(self._recipients().program_and_launches(), signal.SIGTERM)
        first = self._recipients().program_and_launches()
        self._wait_for(lambda: not any(map(process_of, first)) or countdown.is_over())
        _signal(filter(process_of, first), signal.SIGKILL)
        # A server may have been needed for the checkpoint, and a reader has its last lines to write.
        self._wait_for(lambda: not self._remaining(), 0.5)
        _signal(self._remaining() - self._told_ranks, signal.SIGTERM)
        self._wait_for(lambda: not self._remaining(), _MOMENT_SECONDS)
        self._wait_for(lambda: not self._remaining() or countdown.is_over())
        if not self._wait_for(self._kill, _MOMENT_SECONDS):
            messages.warn(f"processes {sorted(self._remaining())} outlived SIGKILL; they may be stuck in a driver")

    def _remaining(self) -> set[int]:
        """A real run spares what it has detached."""
        recipients = self._recipients()
        if self._observer.is_a_test:
            return set(recipients.processes)
        return recipients.attached() | self._ranks.find(self._program.is_a_launcher)

    def _kill(self) -> bool:
        _signal(remaining := self._remaining(), signal.SIGKILL)
        return not remaining

    def _finish_copying(self, capture: Capture) -> None:
        capture.let_go()
        # Only a reader that has stopped reading keeps the copying busy now.
        while not capture.wait(_MOMENT_SECONDS if self._stop_signal else _WATCH_SECONDS) and not self._stop_signal:
            self._take_signals(0)
        capture.close()

    def _watch_while(self, condition: Callable[[], bool]) -> None:
        while condition() and not self._must_end():
            self._take_signals(_WATCH_SECONDS)
            self._ranks.look()
            if watchdog.is_suspended():
                self._observer.excuse_the_pause()
            self._observer.look()

    def _wait_for(self, condition: Callable[[], bool], seconds: float = float("inf")) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            self._take_signals(_POLL_SECONDS)
        return True

    def _take_signals(self, timeout: float) -> None:
        received = self._signals.wait(timeout)
        self._signals.witness.look()
        for number in received:
            if number in FORWARDED:
                self._take(number)
        if signal.SIGCHLD in received and self._child.poll() is None:
            self._tree.living()
            self._end_ranks()

    def _take(self, number: int) -> None:
        is_a_stop = number in STOP_SIGNALS and number not in self._signals.ignored
        if is_a_stop:
            self._stop_signal = self._stop_signal or number
            self._start_the_countdown(self._observer.grace)
        if self._signals.witness.has_seen(number):
            return
        recipients = self._recipients()
        if self._is_in_background:
            _signal(self._launches(), number)
        elif self._child.poll() is not None:
            _signal(recipients.attached_launches(), number)
        else:
            _signal(recipients.of(number), number)
            if is_a_stop and number in (signal.SIGTERM, signal.SIGHUP):
                self._due_to_launches = number


def _signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        send(pid, number)
