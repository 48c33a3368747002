"""The forked side of a sandbox: it sets the level up, starts bash, and stays until every process has ended.

It reports in lines: `unavailable REASON`, or `status N` when the script ends.
"""

from __future__ import annotations

import fcntl
import os
import resource
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from repro.trace.sandbox import kernel, landlock, namespaces, seccomp

MEMORY_LIMIT_BYTES = 4 << 30
REPORT_FD = 3


class Request(NamedTuple):
    argv: Sequence[str]
    cwd: str
    environ: Mapping[str, str]
    # The one real folder that the script may write to.
    session: Path
    # Called with the environment, in place of `argv`. It gives the exit status.
    work: Callable[[Mapping[str, str]], int] | None = None


def become_init(request: Request, level: str, outputs: Sequence[int]) -> NoReturn:
    """Call in a fresh fork. `outputs` become standard output, standard error and the report."""

    def body() -> None:
        os.setsid()
        _replace_descriptors(outputs)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, lambda *_: os.killpg(0, signal.SIGKILL))
        kernel.signal_at_parents_death(signal.SIGTERM)
        if level == "namespaces":
            namespaces.unshare()
            os.waitpid(_fork(first_process), 0)
        else:
            kernel.adopt_orphans()
            _run_and_reap(request, level)

    def first_process() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        kernel.signal_at_parents_death(signal.SIGKILL)
        namespaces.enter(request.session, (request.cwd, request.environ.get("HOME", "/")))
        _run_and_reap(request, level)

    _finish(body)


def _finish(body: Callable[[], None]) -> NoReturn:
    """A fork must never return into its parent's code."""
    try:
        body()
    except BaseException as error:
        os.write(REPORT_FD, f"unavailable {getattr(error, 'strerror', None) or repr(error)}\n".encode())
    finally:
        os._exit(0)


def _fork(body: Callable[[], None]) -> int:
    return os.fork() or _finish(body)


def _replace_descriptors(outputs: Sequence[int]) -> None:
    """Nothing else may stay open: an inherited socket or file would lead out."""
    # Input is an empty pipe, so that /dev/null marks a background job.
    sources = [fcntl.fcntl(fd, fcntl.F_DUPFD, 10) for fd in (os.pipe()[0], *outputs)]
    for target, source in enumerate(sources):
        os.dup2(source, target, inheritable=target != REPORT_FD)
    for name in os.listdir("/proc/self/fd"):
        if int(name) > REPORT_FD:
            with suppress(OSError):
                os.close(int(name))


def _run_and_reap(request: Request, level: str) -> None:
    script = _fork(lambda: _start(request, level))
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == script:
                code = os.waitstatus_to_exitcode(status)
                os.write(REPORT_FD, b"status %d\n" % (128 - code if code < 0 else code))


def _start(request: Request, level: str) -> None:
    os.chdir(request.cwd)
    # So that the watcher still gets its turn in a fork storm.
    os.nice(10)
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_DATA: MEMORY_LIMIT_BYTES,
        resource.RLIMIT_FSIZE: namespaces.WRITE_LIMIT_BYTES,
    }
    for kind, limit in limits.items():
        with suppress(ValueError):
            resource.setrlimit(kind, (limit, limit))
    if level != "none":
        kernel.drop_privileges()
        version = landlock.abi() if level == "landlock" else 0
        if version:
            landlock.restrict((str(request.session), "/dev/null", "/dev/zero"), version, isolates=True)
        seccomp.install(level == "namespaces", version >= landlock.SIGNAL_SCOPE_ABI)
    if request.work:
        os._exit(request.work(request.environ))
    os.execve(request.argv[0], list(request.argv), request.environ)
