"""In a real run, asks the runner, starts one launch, and leaves its exit status where no pipe can hide it.

It runs under `python -I -S`, in the script's environment, so it imports nothing from repro. Every launch waits for it,
so it does without json, socket and subprocess, which would double its time. It is short, since Python compiles it anew.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
import time


class Request:
    """To the runner, for the command and environment to start, also after a `failure`."""

    def __init__(self, session: str, place: str, argv: list[str], environ: dict[str, str], failure: int = 0) -> None:
        # Where the runner has ended, this is a job that the script left behind.
        self._unanswered = [] if failure else argv, environ
        asked = {
            "pid": os.getpid(),
            "place": place,
            "argv": argv,
            "cwd": os.getcwd(),
            "environ": environ,
            "streams": [os.path.realpath(f"/proc/self/fd/{fd}") for fd in (1, 2)],
            "failure": failure,
        }
        handle, self._runner = os.open(session, os.O_PATH), _socket.socket(_socket.AF_UNIX)
        try:
            self._runner.connect(f"/proc/self/fd/{handle}/prelaunch")
            self._runner.sendall(marshal.dumps(asked))
            self._runner.shutdown(_socket.SHUT_WR)
        except OSError:
            pass
        os.close(handle)

    def answer(self) -> tuple[list[str], dict[str, str]]:
        """No command is a refusal."""
        try:
            with open(self._runner.detach(), "rb") as reader:
                argv, environ = marshal.loads(reader.read())
        except (OSError, EOFError):
            return self._unanswered
        return argv, environ


def main() -> int:
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    session, place, *argv = sys.argv[1:]
    with open(f"{session}/runner", "rb") as file:
        runner, own_variables, may_restart = marshal.load(file)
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
    asked = session, place, argv, {**environ, **own_variables}
    request = Request(*asked)
    # While the runner checks the launch.
    sys.path.append(os.path.dirname(__file__))
    from launch_process import Launch, run  # type: ignore[import-not-found]

    argv, environ = request.answer()
    if not argv:
        record |= {"status": 1, "refused": True}
        save()
        return 1
    launch = Launch(runner)
    while argv:
        code: int = run(launch, argv, environ)
        status = 128 - code if code < 0 else code
        is_over = not (status and may_restart) or launch.is_stopped_by_script or launch.is_stopped_by_runner
        argv, environ = ([], {}) if is_over else Request(*asked, status).answer()
    record |= {"stopped_by_script": launch.is_stopped_by_script, "status": status}
    record["ended"] = time.time()
    if status and os.path.exists(pkilled := f"{session}/pkilled"):
        with open(pkilled) as numbers:
            record["stopped_by_script"] = record["stopped_by_script"] or str(os.getpid()) in numbers.read().split()
    if os.path.isdir(session):
        save()
    if code == -signal.SIGINT and launch.is_stopped_by_runner:
        # Bash goes on after Ctrl-C unless its child has died of it.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        os.kill(os.getpid(), signal.SIGINT)
    return status


if __name__ == "__main__":
    os._exit(main())
