"""The parent of a script's launch: it forwards signals, and ends the workers of a dead launcher.

pass_through.py imports it under `python -I -S`, so it imports nothing from repro, and `signal` without its enums.
"""

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import os
import sys
import time

_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SI_KERNEL = 0x80
_CHECKPOINT_REQUESTS = {signal.SIGUSR1, signal.SIGUSR2}
# A script's trap repeats the runner's signal within this time.
_REPEAT_SECONDS = 2
_LAST_CHANCE_SECONDS, _POLL_SECONDS, _RUNNER_SECONDS, _SCRIPT_SECONDS = 3, 0.05, 10, 0.5
_LIBC = ctypes.CDLL(None)


def _become(argv: list[str], environ: dict[str, str], mask: set[int]) -> int:
    # `kill -9 $!` reaches only our parent.
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    # Python ignores these, and a program expects otherwise.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        os.execvpe(argv[0], argv, environ)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _children() -> set[int]:
    """Those that have ended are reaped first."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return set()
    return {int(name) for name in os.listdir("/proc") if name.isdigit() and _parent_of(name) == os.getpid()}


def _parent_of(pid: str) -> int:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return 0


def _is_our_timeout(pid: int) -> bool:
    """It signals its whole group."""
    if not pid == os.getppid() == os.getpgrp():
        return False
    with open(f"/proc/{pid}/comm", "rb") as name:
        return name.read() == b"timeout\n"


def _keep_output_open() -> None:
    """A scheduler signals every process, `tee` too. With a reader left, a print does not break off the checkpoint."""
    for link in ("/proc/self/fd/1", "/proc/self/fd/2"):
        try:
            if os.readlink(link).startswith("pipe:"):
                os.open(link, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            pass


class Launch:
    def __init__(self, runner: int) -> None:
        self._runner = runner
        self._from_runner: dict[int, float] = {}
        self.is_stopped_by_script = self.is_stopped_by_runner = False
        # Such as the `tee` of `> >(tee log)`.
        self._earlier = _children()
        # The workers of a dead launcher become our children.
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self._waited = {*_FORWARDED, signal.SIGCHLD}
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._waited)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def start(self, argv: list[str], environ: dict[str, str]) -> None:
        self._pid = os.fork() or _become(argv, environ, self._mask)

    def wait(self) -> int:
        """Negative for a signal."""
        while (ended := os.waitpid(-1, os.WNOHANG))[0] != self._pid:
            if not ended[0] and (number := self._to_forward(signal.sigwaitinfo(self._waited))):
                os.kill(self._pid, number)
        # The signal that ended it may be waiting for us too.
        while received := signal.sigtimedwait(_FORWARDED, 0):
            self._to_forward(received)
        return os.waitstatus_to_exitcode(ended[1])

    def end_workers(self, grace: float, patience: float) -> None:
        """They have `patience` seconds to end by themselves. Their own children become ours in turn."""
        term_at = time.monotonic() + patience
        kill_at = term_at + max(grace, _LAST_CHANCE_SECONDS)
        told: set[int] = set()
        while not self.is_stopped_by_runner and (workers := _children() - self._earlier):
            now = time.monotonic()
            if now > kill_at + _LAST_CHANCE_SECONDS:
                return
            if now > kill_at:
                _send(workers, signal.SIGKILL)
            elif now >= term_at:
                _send(workers - told, signal.SIGTERM)
                told |= workers
            if received := signal.sigtimedwait(self._waited, _POLL_SECONDS):
                self._to_forward(received)

    def _to_forward(self, received: signal.struct_siginfo) -> int | None:
        number, sender = received.si_signo, received.si_pid
        if number == signal.SIGCHLD:
            return None
        is_stop = number not in _CHECKPOINT_REQUESTS
        if is_stop and sender != self._runner:
            _keep_output_open()
        # The runner and the terminal signal the launch themselves.
        if sender == self._runner or received.si_code == _SI_KERNEL:
            self._from_runner[number] = time.monotonic()
            self.is_stopped_by_runner |= is_stop
            return None
        is_repeat = number in self._from_runner and time.monotonic() - self._from_runner[number] < _REPEAT_SECONDS
        if is_repeat or signal.getsignal(number) == signal.SIG_IGN:
            return None
        self.is_stopped_by_script = True
        return None if _is_our_timeout(sender) else number


def _await_the_runner_after_the_last_step(probe: str) -> None:
    """The probe has stopped the trainer early, so the script must not go on to use its output."""
    import json

    folder = json.loads(probe).get("folder")
    if folder and os.path.exists(f"{folder}/stopped"):
        open(f"{folder}/ended", "w").close()
        parent = os.getppid()
        signal.sigtimedwait({signal.SIGTERM}, _RUNNER_SECONDS)
        # The script gets its signal after us, and must not run its next line meanwhile.
        deadline = time.monotonic() + _SCRIPT_SECONDS
        while os.getppid() == parent and time.monotonic() < deadline:
            time.sleep(0.01)


def _send(pids: set[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except PermissionError:
            continue


def run(launch: Launch, argv: list[str], environ: dict[str, str]) -> int:
    launch.start(argv, environ)
    code = launch.wait()
    may_stop_it = any(name in environ.get("REPRO_PROBE", "") for name in ('"steps"', '"kill_at_'))
    if may_stop_it and not launch.is_stopped_by_runner:
        _await_the_runner_after_the_last_step(environ["REPRO_PROBE"])
    if code:
        was_stopped_by_script = launch.is_stopped_by_script
        # After a failure, a helper may still be uploading the logs.
        launch.end_workers(float(os.environ.get("_REPRO_GRACE", 0)), _LAST_CHANCE_SECONDS if code > 0 else 0)
        launch.is_stopped_by_script = was_stopped_by_script
    return code
