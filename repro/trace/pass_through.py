"""In a real run, this asks the runner, starts one launch, and reports its exit status where no pipe can hide it.

It runs under `python -I -S`, in the script's environment. Every launch waits for it, so it and the modules that it
imports do without json, socket, subprocess and typing, which would double its time.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys


class Runner:
    """The connection to `repro/run/launch_server.py`. Where the runner has ended, it gives no answer."""

    def __init__(self, session: str) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX)
        self._reader = open(self._socket.fileno(), "rb", closefd=False)  # noqa: SIM115
        try:
            # A socket's path has a limit of 108 bytes.
            self._socket.connect(f"/proc/self/fd/{os.open(session, os.O_PATH)}/launches")
        except OSError:
            self._reader.close()

    def tell(self, message: object) -> None:
        try:
            self._socket.sendall(marshal.dumps(message))  # type: ignore[arg-type]
        except OSError:
            return

    def answer(self) -> object:
        try:
            return marshal.load(self._reader)
        except (OSError, EOFError, ValueError):
            return None

    def is_killed(self) -> bool:
        """Tell whether it is gone with no last word."""
        try:
            return not self._socket.recv(1, _socket.MSG_PEEK | _socket.MSG_DONTWAIT)
        except OSError:
            return False


def _scripts_environment() -> dict[str, str]:
    # Python may have added a locale to its own.
    with open("/proc/self/environ", "rb") as file:
        entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0") if entry]
    environ = {name: value for name, _, value in entries if name != "BASH_ENV"}
    if "_REPRO_USERS_BASH_ENV" in environ:
        environ["BASH_ENV"] = environ["_REPRO_USERS_BASH_ENV"]
    return {name: value for name, value in environ.items() if not name.lower().startswith("_repro_")}


def main() -> int:
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    session, place, *argv = sys.argv[1:]
    environ, runner = _scripts_environment(), Runner(session)
    streams = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in (1, 2)]
    runner.tell((os.getpid(), place, argv, os.getcwd(), environ, streams))
    # These load while the runner checks the launch.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    from repro.trace.launch_process import Launch, become
    from repro.trace.process_tree import ProcessTree

    order = runner.answer()
    if not isinstance(order, dict):
        return become(argv, environ)
    # A launch that is refused has no words.
    code, is_detached = 1, order["is_detached"]
    with ProcessTree() as tree:
        launch = Launch(tree, order["runner"], lambda: not is_detached and runner.is_killed())
        while isinstance(order, dict) and order.get("argv"):
            code = launch.run(order["argv"], order["environ"])
            was_signalled = launch.has_had() or (code < 0 and launch.has_had((-code,)))
            if code:
                launch.end_ranks(order["is_a_launcher"], order["grace"])
            runner.tell((128 - code if code < 0 else code, was_signalled))
            order = runner.answer()
        if isinstance(order, dict) and order.get("ends_the_script"):
            launch.await_the_runner()
    if code == -signal.SIGINT:
        # Bash goes on after Ctrl-C unless its child has died of it.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        os.kill(os.getpid(), signal.SIGINT)
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    os._exit(main())
