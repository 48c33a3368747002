"""The runner's end of pass_through.py: each launch of a script asks here before it starts, and reports its end."""

from __future__ import annotations

import marshal
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from repro.launch.job import job_of
from repro.launch.launchers import Kind
from repro.plan import Launch
from repro.plan.environment import apply_changes, changes_between, own_variables
from repro.run.observer import LaunchObserver
from repro.run.process.signals import is_detached
from repro.trace.process_tree import Process, process_of


@dataclass
class ScriptLaunch:
    # The id of the process that passes it through.
    pid: int
    # Its place in the order of the script.
    order: tuple[int, ...]
    launch: Launch
    # Counted from 1; None for a launch that was refused.
    number: int | None = None
    is_running: bool = True
    # None once it has ended means that it was killed outright.
    status: int | None = None
    was_signalled: bool = False

    def has_failed(self, was_stopped: bool) -> bool:
        """Where the whole run was stopped, a status of its own may mean that its last save failed."""
        return bool(self.status and (not self.was_signalled or (was_stopped and self.status < 128)))


class LaunchServer:
    def __init__(self, folder: Path, environ: Mapping[str, str], observer: LaunchObserver) -> None:
        """Listen in the session's folder. `environ` is what the script starts with."""
        self._environ, self._observer = environ, observer
        self._launches: list[ScriptLaunch] = []
        self._connections: dict[socket.socket, ScriptLaunch] = {}
        self._lock = threading.Lock()
        self._listener = socket.socket(socket.AF_UNIX)
        # A socket's path has a limit of 108 bytes.
        handle = os.open(folder, os.O_PATH)
        self._listener.bind(f"/proc/self/fd/{handle}/launches")
        os.close(handle)
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        """Tell the launches that still run that we end in good order, so that they go on."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.sendall(marshal.dumps(None))
                connection.shutdown(socket.SHUT_RDWR)

    def running(self) -> set[int]:
        return {launch.pid for launch in list(self._connections.values())}

    def has_lost_a_launch(self) -> bool:
        """Tell whether one was killed outright, and so could not end its own ranks."""
        return any(one.status is None and not (one.is_running and process_of(one.pid)) for one in self._launches)

    def first_failure(self, was_stopped: bool) -> ScriptLaunch | None:
        """Leave out a server that the script stopped, and a command that it tried again with success."""
        launches = sorted(self._launches, key=lambda one: (one.order, one.pid))
        last_tries = {one.launch.argv: one for one in launches}
        failed = (one for one in launches if one.has_failed(was_stopped))
        return next((one for one in failed if last_tries[one.launch.argv].status != 0), None)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        # The script may kill the launch at any moment.
        with suppress(OSError, EOFError), connection, connection.makefile("rb") as reader:
            pid, place, argv, cwd, environ, streams = marshal.load(reader)
            order, line, source = place.split("|", 2)
            launch = self._as_launch(argv, cwd, environ, streams, source, line)
            own = self._connections[connection] = ScriptLaunch(pid, tuple(map(int, order.split("."))), launch)
            self._launches.append(own)
            try:
                self._follow(own, environ, connection, reader)
            finally:
                own.is_running = False
                del self._connections[connection]

    def _as_launch(
        self, argv: Sequence[str], cwd: str, environ: Mapping[str, str], streams: Sequence[str], source: str, line: str
    ) -> Launch:
        stdout, stderr = ((stream,) if os.path.isfile(stream) else () for stream in streams)
        return Launch(
            tuple(argv),
            cwd,
            changes_between(own_variables(self._environ), own_variables(environ)),
            source=os.path.normpath(source) if source else None,
            line=int(line) if line else None,
            stdout=stdout,
            stderr=stderr,
        )

    def _follow(
        self, own: ScriptLaunch, environ: Mapping[str, str], connection: socket.socket, reader: IO[bytes]
    ) -> None:
        observer, process = self._observer, process_of(own.pid)
        order: dict[str, Any] = {"runner": os.getpid(), "is_detached": bool(process and is_detached(process))}
        admitted = self._admit(own, process)
        while admitted:
            is_a_launcher = job_of(admitted, {}).launcher.kind is Kind.RANKS
            order |= {"grace": observer.grace_of_ranks, "is_a_launcher": is_a_launcher}
            changed = apply_changes(admitted.env[len(own.launch.env) :], environ)
            connection.sendall(marshal.dumps({**order, "argv": list(admitted.argv), "environ": changed}))
            admitted = self._after(own, *marshal.load(reader))
        # The probe has stopped the trainer early, so the script must not go on to use its output.
        ends_the_script = observer.has_had_its_steps()
        connection.sendall(marshal.dumps({**order, "ends_the_script": ends_the_script}))
        if ends_the_script:
            # To hang up would tell the launch that we were killed, and that it has nothing to wait for.
            reader.read()

    def _admit(self, own: ScriptLaunch, process: Process | None) -> Launch | None:
        with self._lock:
            others = (one for one in list(self._connections.values()) if one is not own)
            self._observer.overlapped |= any(one.number and one.status is None for one in others)
            try:
                admitted = self._observer.admit(own.launch, self._observer.overlapped or not _is_awaited(process))
            except Exception:
                # A fault of ours must not leave the script waiting.
                sys.excepthook(*sys.exc_info())
                admitted = None
            if admitted:
                own.number = self._observer.launch_count
            else:
                own.status = 1
            return admitted

    def _after(self, own: ScriptLaunch, status: int, was_signalled: bool) -> Launch | None:
        """Note how the launch ended, unless it is to start again."""
        with self._lock:
            number = own.number or 0
            if status and not was_signalled and (again := self._observer.restarted(number, status)):
                return again
            own.status, own.was_signalled = status, was_signalled
            self._observer.note_end(number, status, time.time())
            return None


def _is_awaited(launch: Process | None) -> bool:
    """Tell whether the script itself has started it, and in the foreground. Bash shields any other from Ctrl-C."""
    shell = process_of(launch.parent) if launch else None
    return bool(launch and shell and shell.parent == os.getpid() and not launch.ignores(signal.SIGINT))
