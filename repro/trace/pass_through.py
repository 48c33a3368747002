"""In a real run, asks the runner, starts one launch, and leaves its exit status where no pipe can hide it.

It runs under `python -I -S`, in the script's environment, so it imports nothing from repro.
"""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_PR_SET_PDEATHSIG = 1


def ask_runner(session: str, place: str, argv: list[str], environ: dict[str, str]) -> Any:
    """The command and environment to start, or None."""
    streams = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in (1, 2)]
    question = {
        "pid": os.getpid(),
        "place": place,
        "argv": argv,
        "cwd": os.getcwd(),
        "environ": environ,
        "streams": streams,
    }
    handle = os.open(session, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as gate, gate.makefile("rb") as reader:
            gate.connect(f"/proc/self/fd/{handle}/gate")
            gate.sendall(json.dumps(question).encode() + b"\n")
            return json.loads(reader.read())
    except (OSError, ValueError):
        # The runner has ended, and this is a job that the script left behind.
        return question
    finally:
        os.close(handle)


def main() -> int:
    session, place, *argv = sys.argv[1:]
    run = json.loads(Path(session, "run.json").read_text())
    # Python may have added a locale to its own.
    given = (
        os.fsdecode(entry).partition("=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0") if entry
    )
    environ = {name: value for name, _, value in given if not name.lower().startswith("_repro_") and name != "BASH_ENV"}
    record = {"pid": os.getpid(), "place": place, "argv": argv, "status": None, "stopped_by_script": False}

    def save() -> None:
        draft = Path(session, f"{os.getpid()}.draft")
        draft.write_text(json.dumps(record))
        draft.replace(Path(session, "events", f"{place.partition('|')[0][-200:]}-{os.getpid()}.json"))

    def prepare_child() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        # `kill -9 $!` reaches only us.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)

    save()
    if not (admitted := ask_runner(session, place, argv, {**environ, **run["environ"]})):
        record |= {"status": 1, "refused": True}
        save()
        return 1
    waited = {number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN} | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, waited)
    try:
        child = subprocess.Popen(admitted["argv"], env=admitted["environ"], close_fds=False, preexec_fn=prepare_child)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        status = 127 if isinstance(error, FileNotFoundError) else 126
    else:
        while child.poll() is None:
            received = signal.sigwaitinfo(waited)
            # The runner signals the whole process group, so the child has those already.
            if received.si_signo != signal.SIGCHLD and received.si_pid != run["runner"]:
                record["stopped_by_script"] = True
                child.send_signal(received.si_signo)
        status = 128 - child.returncode if child.returncode < 0 else child.returncode
    record["status"] = status
    if os.path.isdir(session):
        save()
    return status


if __name__ == "__main__":
    sys.exit(main())
