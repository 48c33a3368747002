"""In a real run, starts one launch and leaves its exit status for the runner, where no pipe can hide it.

It runs under `python -I -S`, in the script's environment, so it imports nothing from repro.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_PR_SET_PDEATHSIG = 1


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
    waited = {number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN} | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, waited)
    try:
        child = subprocess.Popen(argv, env={**environ, **run["environ"]}, close_fds=False, preexec_fn=prepare_child)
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
