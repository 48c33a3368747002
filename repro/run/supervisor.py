"""Running one program to its end, and leaving none of its processes behind."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from repro import messages
from repro.errors import ReproError
from repro.run.job_control import JOB_SIGNALS, JobControl
from repro.run.observer import LaunchObserver
from repro.run.output import Capture, Logs
from repro.run.process_tree import Process, Processes, ProcessTree, end_with_parent
from repro.run.recipients import pass_on
from repro.run.signals import PASSED_ON, STOP_SIGNALS, signal_queue
from repro.run.stopping import LAST_CHANCE_SECONDS, POLL_SECONDS, Stop
from repro.run.terminal import ask_when_needed, controlling_terminal

_WATCH_SECONDS = 0.2


class Outcome(NamedTuple):
    status: int
    stopped: bool


def supervise(
    program: Path,
    argv: Sequence[str],
    cwd: str,
    environ: Mapping[str, str],
    logs: Logs,
    observer: LaunchObserver,
    raise_core_limit: bool = False,
    unfinished: Callable[[], bool] | None = None,
) -> Outcome:
    """With `unfinished`, what the program leaves running is its affair: we wait while that holds, then let go."""

    def prepare_child() -> None:
        # In a group of its own, the program gets Ctrl-C once, from us, and not from the terminal as well.
        if terminal:
            os.setpgid(0, 0)
            ask_when_needed()
        else:
            os.setsid()
        end_with_parent()
        if raise_core_limit:
            hard_limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
            resource.setrlimit(resource.RLIMIT_CORE, (hard_limit, hard_limit))

    capture = observer.capture(logs)
    if unfinished and "BASH_ENV" in environ:
        # For pass_through.py, which ends the workers of a dead launcher.
        environ = {**environ, "_REPRO_GRACE": str(observer.grace)}
    with (
        controlling_terminal() as terminal,
        signal_queue(JOB_SIGNALS if terminal else ()) as wait,
        ProcessTree() as tree,
    ):
        try:
            child = subprocess.Popen(
                [str(program), *argv[1:]],
                cwd=cwd,
                env=environ,
                stdout=capture.stdout if capture else None,
                stderr=capture.stderr if capture else None,
                preexec_fn=prepare_child,
            )
        except OSError as error:
            raise ReproError(f"cannot start {program}: {error.strerror}; check the file and its #! line", 126) from None
        finally:
            if capture:
                capture.start()
        # The rules load while a script gets to its first launch, which then reports any error of this.
        with suppress(ReproError):
            _ = observer.preflight
        tree.leader = child.pid
        job = JobControl(terminal, tree) if terminal else None
        try:
            outcome = _Watch(child, tree, wait, observer, job).until_all_end(capture, unfinished)
        finally:
            if job:
                job.close()
    observer.was_stopped |= outcome.stopped
    return outcome


class _Watch:
    def __init__(
        self,
        child: subprocess.Popen[bytes],
        tree: ProcessTree,
        wait: Callable[[float | None], list[int]],
        observer: LaunchObserver,
        job: JobControl | None,
    ) -> None:
        self._child, self._tree, self._wait, self._observer, self._job = child, tree, wait, observer, job
        self._stop_signal: int | None = None
        self._signalled_group: int | None = None
        self._stopped_at = 0.0
        self._hurried = False

    def until_all_end(self, capture: Capture | None, unfinished: Callable[[], bool] | None) -> Outcome:
        # The program may be at its first prompt already, or may have been interrupted there.
        self._handle_signals(0)
        self._watch_while(lambda: self._child.poll() is None)
        self._handle_signals(0)
        if unfinished:
            # A job that was just put in the background needs a moment to reach its launch.
            self._wait_for(lambda: bool(self._stop_signal) or unfinished() or not self._living(), LAST_CHANCE_SECONDS)
            self._watch_while(unfinished)
        else:
            self._wait_for(lambda: bool(self._stop_signal) or not self._living(), LAST_CHANCE_SECONDS)
        stop_signal = self._stop_signal
        if stop_signal:
            self._stop(stop_signal)
        elif not unfinished and (left := self._living()):
            messages.warn(f"stopping {len(left)} process(es) that the program left running")
            self._stop(signal.SIGTERM)
        if capture:
            capture.let_go()
            # Only a reader that has stopped reading keeps the copying busy now.
            while (
                not capture.wait(LAST_CHANCE_SECONDS if self._stop_signal else POLL_SECONDS) and not self._stop_signal
            ):
                self._handle_signals(0)
            capture.close()
        return Outcome(_exit_status(self._child.wait(), stop_signal), bool(self._stop_signal))

    def _watch_while(self, condition: Callable[[], bool]) -> None:
        while not self._stop_signal and condition():
            # Listing the processes is dear, and only the end of one leaves something to reap.
            if signal.SIGCHLD in self._handle_signals(_WATCH_SECONDS):
                self._living()

    def _stop(self, number: int) -> None:
        if self._job:
            self._job.expect_the_end()
        stop = Stop(self._living, self._child.pid)
        stop.begin(number, self._signalled_group)
        stop.finish(self._observer.grace, self._wait_for)

    def _handle_signals(self, timeout: float) -> list[int]:
        received = self._wait(self._job.limit(timeout) if self._job else timeout)
        if self._job:
            for number, group in self._job.update(received):
                self._note_stop(number, group)
            if self._job.is_held_up or {*received} & {*JOB_SIGNALS}:
                # Time in which the run was suspended is not a stall.
                self._observer.keep(b"")
        if self._observer.should_stop() and not self._stop_signal:
            received.append(signal.SIGTERM)
        for number in received:
            if number in PASSED_ON:
                pass_on(number, self._living(), self._child.pid)
            elif number in STOP_SIGNALS:
                self._note_stop(number)
        return received

    def _note_stop(self, number: int, signalled_group: int | None = None) -> None:
        if not self._stop_signal:
            self._stop_signal, self._signalled_group, self._stopped_at = number, signalled_group, time.monotonic()
        # Wrappers repeat a signal within moments; a person's second Ctrl-C comes later.
        elif number == signal.SIGINT and time.monotonic() - self._stopped_at > 0.5:
            self._hurried = True

    def _wait_for(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if self._hurried or time.monotonic() > deadline:
                return False
            self._handle_signals(POLL_SECONDS)
        return True

    def _living(self) -> Processes:
        pid, living = self._child.pid, self._tree.living()
        # Without /proc, this is all that we know.
        if self._child.poll() is None and pid not in living:
            living[pid] = Process(pid, os.getpid(), pid, pid)
        return living


def _exit_status(returncode: int, stop_signal: int | None) -> int:
    # A stopped run is not a success, and torchrun reports every signal as 1. Any other status is the trainer's message.
    if stop_signal and returncode <= 1:
        return 128 + stop_signal
    return 128 - returncode if returncode < 0 else returncode
