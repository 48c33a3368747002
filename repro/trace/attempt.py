"""One run of a script in a sandbox."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from repro.errors import ReproError
from repro.trace.mirror import mirror
from repro.trace.sandbox.sandbox_init import Request
from repro.trace.sandbox.watcher import Result, Unavailable, run_contained
from repro.trace.script_file import bash_command
from repro.trace.session import Event, Session, open_session
from repro.trace.setup import LEVELS, Setup


class NoSandbox(ReproError):
    """No level works on this machine, whatever the script."""


class Attempt(NamedTuple):
    setup: Setup
    level: str
    result: Result
    events: list[Event]

    @property
    def had_write_refused(self) -> bool:
        """An overlay gives the second error for a folder of another user or group."""
        signs = {"landlock": "Permission denied", "namespaces": "Read-only file system|Value too large for defined"}
        return self.level in signs and bool(re.search(signs[self.level], self.result.stderr))

    def of_kind(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]


def attempt(setup: Setup) -> Attempt:
    argv = bash_command(setup)
    refusals = []
    for level in LEVELS if setup.sandbox == "auto" else (setup.sandbox,):
        details = (setup.forgiven, setup.stable, setup.probe, setup.watched)
        with open_session(
            "trace", setup.environ, setup.launchers, *details, is_for_a_golden=bool(setup.golden_root)
        ) as session:
            cwd = mirror(setup.cwd, session.folder / "mirror") if setup.mirrored else setup.cwd
            environ = {**session.environ, "PWD": str(cwd)}
            if setup.mirrored and not os.path.exists(environ.get("HOME", "/")):
                environ["HOME"] = str(session.folder / "home")
                os.mkdir(environ["HOME"])
            if level == "landlock":
                environ["TMPDIR"] = str(session.folder / "tmp")
                os.mkdir(environ["TMPDIR"])
            try:
                result = run_contained(
                    Request(argv, str(cwd), environ, session.folder, setup.work), level, setup.timeout
                )
            except Unavailable as refusal:
                refusals.append(f"{level}: {refusal}")
                continue
            return _without_session(Attempt(setup, level, result, session.read_events()), session)
    raise NoSandbox(
        f"no sandbox works here ({'; '.join(refusals)}). Allow user namespaces or Landlock; "
        "or, only for a script that you would really run, pass --no-sandbox"
    )


def _without_session(done: Attempt, session: Session) -> Attempt:
    """Take our own paths and variables out of what the script saw."""
    given, own = done.setup.environ, re.escape(str(session.folder))

    def clean(text: str) -> str:
        if str(session.folder) not in text:
            return text
        text = re.sub(rf"{own}/bin(:|/(?=\w))|{own}/mirror", "", text)
        text = text.replace(f"{session.folder}/home", given.get("HOME", ""))
        return text.replace(f"{session.folder}/tmp", given.get("TMPDIR", "/tmp")).replace(f"{session.bin}", "/usr/bin")

    def clean_event(event: Event) -> Event:
        environ = {name: clean(value) for name, value in event.environ.items()}
        for name, ours in (("BASH_ENV", session.environ["BASH_ENV"]), ("TMPDIR", "/tmp"), ("PATH", os.defpath)):
            if name not in given and environ.get(name) == ours:
                del environ[name]
            elif name == "BASH_ENV" and environ.get(name) == ours:
                environ[name] = given[name]
        texts = {name: tuple(map(clean, getattr(event, name))) for name in ("argv", "streams")}
        return event._replace(source=clean(event.source), cwd=clean(event.cwd), environ=environ, **texts)  # type: ignore[arg-type]

    result = done.result._replace(stdout=clean(done.result.stdout), stderr=clean(done.result.stderr))
    return done._replace(result=result, events=list(map(clean_event, done.events)))
