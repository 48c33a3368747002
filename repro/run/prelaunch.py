"""The runner's end of pass_through.py: each launch of a script asks here before it starts."""

from __future__ import annotations

import marshal
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from repro.plan import Launch
from repro.plan.environment import apply_changes, changes_between, own_variables

# Takes a launch, its process id, and any status with which it has just failed. Gives the launch to start, or None.
Admit = Callable[[Launch, int, int], Launch | None]


@contextmanager
def prelaunch_server(folder: Path, environ: Mapping[str, str], admit: Admit) -> Iterator[None]:
    """`environ` is what the script starts with."""
    with socket.socket(socket.AF_UNIX) as listener:
        # A socket's path has a limit of 108 bytes.
        handle = os.open(folder, os.O_PATH)
        listener.bind(f"/proc/self/fd/{handle}/prelaunch")
        os.close(handle)
        listener.listen(128)
        thread = threading.Thread(target=_serve, args=(listener, environ, admit), daemon=True)
        thread.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _serve(listener: socket.socket, environ: Mapping[str, str], admit: Admit) -> None:
    while True:
        try:
            connection = listener.accept()[0]
        except OSError:
            return
        # The script may have killed the launch meanwhile.
        with suppress(OSError, EOFError), connection, connection.makefile("rb") as reader:
            connection.sendall(marshal.dumps(_answer(marshal.loads(reader.read()), environ, admit) or ([], {})))


def _answer(asked: dict[str, Any], environ: Mapping[str, str], admit: Admit) -> tuple[list[str], dict[str, str]] | None:
    _, line, source = asked["place"].split("|", 2)
    before, after = own_variables(environ), own_variables(asked["environ"])
    stdout, stderr = ((stream,) if os.path.isfile(stream) else () for stream in asked["streams"])
    launch = Launch(
        tuple(asked["argv"]),
        asked["cwd"],
        changes_between(before, after),
        source=os.path.normpath(source) if source else None,
        line=int(line) if line else None,
        stdout=stdout,
        stderr=stderr,
    )
    try:
        admitted = admit(launch, asked["pid"], asked["failure"])
    except Exception:
        # A fault of ours must not leave this launch and all later ones waiting.
        sys.excepthook(*sys.exc_info())
        return None
    if not admitted:
        return None
    return list(admitted.argv), apply_changes(admitted.env[len(launch.env) :], asked["environ"])
