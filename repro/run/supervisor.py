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
from repro.run.observer import LaunchObserver
from repro.run.output import Capture, Logs
from repro.run.process_tree import ProcessTree, end_with_parent
from repro.run.signals import PASSED_ON, STOP_SIGNALS, signal_queue

_LAST_CHANCE_SECONDS = 3
_POLL_SECONDS = 0.05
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
        end_with_parent()
        if raise_core_limit:
            hard_limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
            resource.setrlimit(resource.RLIMIT_CORE, (hard_limit, hard_limit))

    capture = observer.capture(logs)
    with signal_queue() as wait, ProcessTree() as tree:
        try:
            # In a session of its own, the program gets Ctrl-C once, from us, and not from the terminal as well.
            child = subprocess.Popen(
                [str(program), *argv[1:]],
                cwd=cwd,
                env=environ,
                stdout=capture.stdout if capture else None,
                stderr=capture.stderr if capture else None,
                start_new_session=True,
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
        outcome = _Watch(child, tree, wait, observer).until_all_end(capture, unfinished)
    observer.was_stopped |= outcome.stopped
    return outcome


class _Watch:
    def __init__(
        self,
        child: subprocess.Popen[bytes],
        tree: ProcessTree,
        wait: Callable[[float | None], list[int]],
        observer: LaunchObserver,
    ) -> None:
        self._child, self._tree, self._wait, self._observer = child, tree, wait, observer
        self._stop_signal: int | None = None
        self._stopped_at = 0.0
        self._hurried = False

    def until_all_end(self, capture: Capture | None, unfinished: Callable[[], bool] | None) -> Outcome:
        grace = self._observer.grace
        while self._child.poll() is None and not self._stop_signal:
            # Listing the processes is dear, and only the end of one leaves something to reap.
            if signal.SIGCHLD in self._handle_signals(_WATCH_SECONDS):
                self._living()
        if unfinished:
            # A job that was just put in the background needs a moment to reach its launch.
            self._wait_for(lambda: bool(self._stop_signal) or unfinished() or not self._living(), _LAST_CHANCE_SECONDS)
            while not self._stop_signal and unfinished():
                if signal.SIGCHLD in self._handle_signals(_WATCH_SECONDS):
                    self._living()
        stop_signal = self._stop_signal
        if stop_signal:
            self._wait_for(lambda: self._child.poll() is not None, grace)
            self._end_the_rest(max(self._stopped_at + grace - time.monotonic(), _LAST_CHANCE_SECONDS))
        elif not unfinished and not self._wait_for(lambda: not self._living(), _LAST_CHANCE_SECONDS):
            messages.warn(f"stopping {len(self._living())} process(es) that the program left running")
            self._end_the_rest(grace)
        if capture:
            capture.let_go()
            # Only a reader that has stopped reading keeps the copying busy now.
            while (
                not capture.wait(_LAST_CHANCE_SECONDS if self._stop_signal else _POLL_SECONDS) and not self._stop_signal
            ):
                self._handle_signals(0)
            capture.close()
        return Outcome(_exit_status(self._child.wait(), stop_signal), bool(self._stop_signal))

    def _handle_signals(self, timeout: float | None) -> list[int]:
        received = self._wait(timeout)
        if self._observer.should_stop() and not self._stop_signal:
            received.append(signal.SIGTERM)
        for number in received:
            if number in PASSED_ON:
                self._signal_group(number)
            elif number in STOP_SIGNALS and not self._stop_signal:
                self._stop_signal, self._stopped_at = number, time.monotonic()
                self._signal_group(number)
            # Wrappers repeat a signal within moments; a person's second Ctrl-C comes later.
            elif number == signal.SIGINT and time.monotonic() - self._stopped_at > 0.5:
                self._hurried = True
        return received

    def _wait_for(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if self._hurried or time.monotonic() > deadline:
                return False
            self._handle_signals(_POLL_SECONDS)
        return True

    def _end_the_rest(self, seconds: float) -> None:
        # A second SIGTERM would break into a trainer that is saving after the first.
        self._signal_all(signal.SIGTERM, spared_group=self._child.pid if self._stop_signal == signal.SIGTERM else None)
        if self._wait_for(lambda: not self._living(), seconds):
            return
        # Repeated, since a process may fork between the listing and the signal.
        deadline = time.monotonic() + _LAST_CHANCE_SECONDS
        while self._living() and time.monotonic() < deadline:
            self._signal_all(signal.SIGKILL)
            time.sleep(_POLL_SECONDS)
        if stuck := self._living():
            messages.warn(f"processes {stuck} outlived SIGKILL; they may be stuck in a driver")

    def _living(self) -> list[int]:
        own = [self._child.pid] if self._child.poll() is None else []
        return sorted({*own, *self._tree.living(waited_elsewhere=self._child.pid)})

    def _signal_group(self, number: int) -> None:
        # The group's id is ours only while it has a member.
        if self._living():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)

    def _signal_all(self, number: int, spared_group: int | None = None) -> None:
        for pid in self._living():
            with suppress(ProcessLookupError, PermissionError):
                if os.getpgid(pid) != spared_group:
                    os.kill(pid, number)


def _exit_status(returncode: int, stop_signal: int | None) -> int:
    # A stopped run is not a success, and torchrun reports every signal as 1. Any other status is the trainer's message.
    if stop_signal and returncode <= 1:
        return 128 + stop_signal
    return 128 - returncode if returncode < 0 else returncode
