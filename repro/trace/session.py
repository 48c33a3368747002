"""The private folder through which a script's interceptor gets its settings and leaves its events."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from repro.compat.private_folder import private_folder
from repro.compat.programs import find_bash
from repro.trace import programs

_HERE = Path(__file__).resolve().parent
# 2001-02-03 04:05:06 UTC, which nobody will take for a real run's time.
STABLE_TIME = 981173106
_LISTS = ("launched_by_path", "launched_by_name", "held")


class Event(NamedTuple):
    kind: str
    order: tuple[int, ...]
    source: str
    line: int | None
    cwd: str
    argv: tuple[str, ...]
    # Where standard input, output and error lead.
    streams: tuple[str, ...]
    background: bool
    environ: Mapping[str, str]


class Probe(NamedTuple):
    """What `repro check` asks of a trace. With one, it also notes the lines that ran and the files that were there."""

    # The first launch at this "line|file" fails.
    failing: str = ""


class Restraints(NamedTuple):
    """What a protected run adds to a script's interception."""

    # Programs that count as launches, and the languages of those that do when called by path, and by name.
    launchers: Sequence[str] = ()
    launched_by_path: Sequence[str] = ()
    launched_by_name: Sequence[str] = ()
    # Programs that are started by the command `_repro_holder`, which the file of BASH_ENV sets.
    held: Sequence[str] = ()


class Session:
    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        self.folder, self.bin, self.events = folder, folder / "bin", folder / "events"
        self.environ = {**environ, "BASH_ENV": str(folder / "env.sh")}
        self.environ.pop("_REPRO_AT", None)

    def read_events(self) -> list[Event]:
        """In the order of the script, whichever background job ran first."""
        events = []
        for path in self.events.iterdir():
            # The script may have been ended in the middle of one, or have put something else here.
            with suppress(OSError, ValueError):
                if path.is_file() and not path.is_symlink():
                    events.append(_parse(os.fsdecode(path.read_bytes())))
        with suppress(OSError, ValueError):
            for place in dict.fromkeys(os.fsdecode((self.folder / "visited").read_bytes()).split("\0")[:-1]):
                events.append(_parse("\0".join(["visit", f"0|{place}", "0", "", "0", ""])))
        return sorted(events, key=lambda event: event.order)


def _parse(text: str) -> Event:
    kind, place, pid, cwd, count, *rest = text.split("\0")[:-1]
    argv, (streams, ignores_interrupt, *entries) = rest[: int(count)], rest[int(count) :] or ["", ""]
    order, line, source = (place or "0||").split("|", 2)
    return Event(
        kind,
        (*map(int, order.split(".")), int(pid)),
        os.path.normpath(source) if source else "",
        int(line) if line else None,
        cwd,
        tuple(argv),
        tuple(streams.split("\n")),
        bool(ignores_interrupt) or streams.startswith(f"{os.devnull}\n"),
        {name: value for name, _, value in (entry.partition("=") for entry in entries)},
    )


@contextmanager
def open_session(
    mode: Literal["trace", "run"],
    environ: Mapping[str, str],
    launchers: Sequence[str] = (),
    forgiven: Sequence[str] = (),
    stable: bool = False,
    probe: Probe | None = None,
    watched: Sequence[str] = (),
    restraints: Restraints | None = None,
    before_uploaders: Sequence[str] = (),
    is_for_a_golden: bool = False,
) -> Iterator[Session]:
    """`forgiven` names the lacks that a trace goes on past: a kind of event, `kind:name`, "failures" or "variables".

    `before_uploaders` are the words by which a test run starts a program that may upload.
    """
    is_optional = mode == "run" and not (restraints or before_uploaders)
    restraints = restraints or Restraints()
    kinds = dict.fromkeys((*programs.LAUNCHERS, *launchers, *restraints.launchers), "launch")
    wrappers = [*programs.WRAPPERS]
    if mode == "trace":
        recorded = {name: effect for effect, names in programs.RECORDED.items() for name in names}
        kinds = {**recorded, "tee": "tee", **dict.fromkeys(programs.VARYING if stable else (), "varying"), **kinds}
        wrappers += programs.TRACE_ONLY_WRAPPERS
    bash = find_bash()
    settings: dict[str, object] = {
        "mode": mode,
        "is_optional": "yes" if is_optional else "",
        "intercepted": f" {' '.join(kinds)} ",
        "wrappers": f" {' '.join(wrappers)} ",
        "forgiven": f" {' '.join(forgiven)} ",
        "watched": f" {' '.join(watched)} " if watched else "",
        "stable": STABLE_TIME if stable else "",
        "examining": "yes" if probe else "",
        **(probe or Probe())._asdict(),
        **{name: f" {' '.join(getattr(restraints, name))} " if getattr(restraints, name) else "" for name in _LISTS},
        "uploaders": f" {' '.join(programs.UPLOADERS)} " if before_uploaders else "",
        "effects": "|".join(programs.WITH_EFFECTS) if is_for_a_golden else "",
        "bash": bash,
        "python": sys.executable,
        "pass_through": _HERE / "pass_through.py",
    }
    # Events hold environments, and so secrets, which should not reach a disk.
    has_another_bash = os.path.realpath(bash) != os.path.realpath("/bin/bash")
    folder = private_folder(holds_programs=has_another_bash)
    try:
        session = Session(folder, environ)
        session.events.mkdir()
        scripts = _scripts_for(bash, folder) if has_another_bash else _HERE
        for name, script in (("stub", "stub.sh"), ("follow", "follow.sh"), ("start", "follow.sh")):
            (folder / name).symlink_to(scripts / script)
        lines = [f"_repro_{name}={shlex.quote(str(value))}" for name, value in {**settings, "session": folder}.items()]
        lines.append(f"_repro_before_uploaders=({shlex.join(before_uploaders)})")
        table = " ".join(f"[{shlex.quote(name)}]={kind}" for name, kind in kinds.items())
        subcommands = " ".join(
            f"[{name}]={shlex.quote(' '.join(words))}" for name, words in programs.SUBCOMMANDS.items()
        )
        tables = f"declare -A _repro_kinds=({table}) _repro_subcommands=({subcommands})\n"
        (folder / "settings.sh").write_text("\n".join([*lines, tables]))
        own = [f". {shlex.quote(environ['BASH_ENV'])}"] if os.path.isfile(environ.get("BASH_ENV", "")) else []
        interceptor = f". {shlex.quote(str(_HERE / 'interceptor.sh'))}"
        (folder / "env.sh").write_text("\n".join([*own, *lines, interceptor]))
        # A real run has no stubs on PATH, since scripts derive real paths from `which python`.
        if mode == "trace":
            session.bin.mkdir()
            for name in kinds:
                (session.bin / name).symlink_to(scripts / "stub.sh")
            session.environ["PATH"] = f"{session.bin}:{environ.get('PATH', os.defpath)}"
        elif "BASH_ENV" in environ:
            session.environ["_REPRO_USERS_BASH_ENV"] = environ["BASH_ENV"]
        yield session
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _scripts_for(bash: str, folder: Path) -> Path:
    """Copies that start the script's own bash, since /bin/bash may be older, or absent."""
    # A #! line cannot hold a path with spaces.
    (folder / "bash").symlink_to(os.path.abspath(bash))
    for name in ("stub.sh", "follow.sh"):
        (folder / name).write_text((_HERE / name).read_text().replace("#!/bin/bash", f"#!{folder}/bash", 1))
        (folder / name).chmod(0o700)
    return folder
