"""In a real run, asks the runner, starts one launch, and leaves its exit status where no pipe can hide it.

It runs under `python -I -S`, in the script's environment, so it imports nothing from repro. Every launch waits for it,
so it does without json, socket and subprocess, which would double its time.
"""

import _socket
import ctypes
import marshal
import os
import signal
import sys

_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_PR_SET_PDEATHSIG = 1


def ask_runner(session: str, place: str, argv: list[str], environ: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and environment to start. No command is a refusal."""
    streams = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in (1, 2)]
    asked = {
        "pid": os.getpid(),
        "place": place,
        "argv": argv,
        "cwd": os.getcwd(),
        "environ": environ,
        "streams": streams,
    }
    handle, runner = os.open(session, os.O_PATH), _socket.socket(_socket.AF_UNIX)
    try:
        runner.connect(f"/proc/self/fd/{handle}/prelaunch")
        runner.sendall(marshal.dumps(asked))
        runner.shutdown(_socket.SHUT_WR)
        with open(runner.fileno(), "rb", closefd=False) as reader:
            argv, environ = marshal.loads(reader.read())
    except (OSError, EOFError):
        # The runner has ended, and this is a job that the script left behind.
        pass
    os.close(handle)
    runner.close()
    return argv, environ


def become(argv: list[str], environ: dict[str, str], mask: set[int | signal.Signals]) -> int:
    # `kill -9 $!` reaches only our parent.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    # Python ignores these, and a program expects otherwise.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        os.execvpe(argv[0], argv, environ)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def main() -> int:
    session, place, *argv = sys.argv[1:]
    with open(f"{session}/runner", "rb") as file:
        runner, own_variables = marshal.load(file)
    # Python may have added a locale to its own.
    with open("/proc/self/environ", "rb") as file:
        given = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0") if entry]
    environ = {name: value for name, _, value in given if not name.lower().startswith("_repro_") and name != "BASH_ENV"}
    record = {"pid": os.getpid(), "place": place, "argv": argv, "status": None, "stopped_by_script": False}

    def save() -> None:
        with open(draft := f"{session}/{os.getpid()}.draft", "wb") as file:
            marshal.dump(record, file)
        os.replace(draft, f"{session}/events/{place.partition('|')[0][-200:]}-{os.getpid()}.launch")

    save()
    argv, environ = ask_runner(session, place, argv, {**environ, **own_variables})
    if not argv:
        record |= {"status": 1, "refused": True}
        save()
        return 1
    waited = {number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN} | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, waited)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child = os.fork() or become(argv, environ, mask)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        received = signal.sigwaitinfo(waited)
        # The runner signals the whole process group, so the child has those already.
        if received.si_signo != signal.SIGCHLD and received.si_pid != runner:
            record["stopped_by_script"] = True
            os.kill(child, received.si_signo)
    code = os.waitstatus_to_exitcode(ended[1])
    record["status"] = status = 128 - code if code < 0 else code
    if status and os.path.exists(pkilled := f"{session}/pkilled"):
        with open(pkilled) as numbers:
            record["stopped_by_script"] = record["stopped_by_script"] or str(os.getpid()) in numbers.read().split()
    if os.path.isdir(session):
        save()
    return status


if __name__ == "__main__":
    os._exit(main())
