"""What a run needs to know of its protection, once inside."""

from __future__ import annotations

import marshal
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from repro.compat.paths import is_under
from repro.compat.programs import find_bash
from repro.errors import ReproError
from repro.plan import Command, Download, EnvChange, Launch, Mkdir, Plan, Step
from repro.plan.masking import rewrite_texts
from repro.protection import hold_back
from repro.protection.folders import own_datasets_cache
from repro.protection.mirror import SHARED_MEMORY, Mirror, is_open
from repro.protection.operands import HELD
from repro.trace.programs import HANDS_OVER
from repro.trace.session import Restraints

Level = Literal["overlay", "landlock", "partial"]
# They start programs out of the interceptor's sight.
UNFOLLOWED = ("make", "parallel", "sudo", "zsh", "ksh", "csh", "tcsh", "fish", "Rscript", "julia")
_HERE = Path(__file__).resolve().parent


class Guard:
    def __init__(
        self, level: Level, workdir: Path, environ: Mapping[str, str], temporary: str, writable: Sequence[str]
    ) -> None:
        """`writable` are the folders that really take writes."""
        self.writable, self.began = writable, os.stat(temporary).st_ctime
        self.level, self.caller_environ, self._temporary = level, environ, temporary
        self._real_workdir = os.path.realpath(workdir)
        # What the run starts with.
        self.workdir, self.environ = workdir, {**environ, "TMPDIR": temporary}
        self.mirror: Mirror | None = None
        self.confines_signals = self.covers_workdir = False
        # Landlock's first version refuses every rename into another folder.
        self.refuses_moves = False

    def gaps(self) -> list[str]:
        """Return what the kernel cannot enforce here, beyond the limits of its level."""
        gaps = [] if self.confines_signals else ["a signal to another process, such as a script's `kill`"]
        if self.level == "landlock" and _has_files_in_shared_memory():
            gaps.append(f"a program's write to the files in {SHARED_MEMORY}")
        return gaps

    def move_into(self, mirror: Mirror) -> None:
        self.mirror = mirror
        self.workdir = Path(mirror.create(self._real_workdir))
        os.chdir(self.workdir)
        settings, prologue = Path(self._temporary, ".settings"), Path(self._temporary, ".hold_back.sh")
        settings.write_bytes(marshal.dumps((mirror.root, mirror.writable, self.level == "partial")))
        own = self.caller_environ.get("BASH_ENV", "")
        lines = [
            f". {shlex.quote(own)}" if os.path.isfile(own) else "",
            f"_repro_mirror={shlex.quote(mirror.root)} _repro_held_programs=({' '.join(HELD)})",
            f"_repro_holder=({shlex.join([sys.executable, '-E', str(_HERE / 'hold_back.py'), str(settings)])})",
            f". {shlex.quote(str(_HERE / 'hold_back.sh'))}",
        ]
        prologue.write_bytes(os.fsencode("\n".join(lines)))
        self.environ |= own_datasets_cache(self.caller_environ, self._temporary)
        self.environ |= {"BASH_ENV": str(prologue), "PWD": str(self.workdir)}

    @property
    def restraints(self) -> Restraints:
        if self.level == "partial":
            return Restraints((*HANDS_OVER, *UNFOLLOWED), ("python", "other"), ("python",), HELD)
        return Restraints(HANDS_OVER, ("python",), (), HELD if self.mirror else ())

    def refusal(self) -> ReproError | None:
        """Of a command that could not be held back."""
        path = Path(self._temporary, hold_back.REFUSAL)
        return ReproError(os.fsdecode(path.read_bytes()), 2) if path.exists() else None

    def real(self, text: str) -> str:
        """With the real path in place of each that leads into the mirror."""
        return text.replace(self.mirror.root, "") if self.mirror and self.mirror.root in text else text

    def real_plan(self, plan: Plan) -> Plan:
        """One that is only read, and not run."""
        lines = ("status_lines", "closing_lines", "warnings", "blockers")
        texts: dict[str, Any] = {
            name: tuple(type(one)(self.real(one)) for one in getattr(plan, name)) for name in lines
        }
        steps = tuple(rewrite_texts(step, self.real) for step in plan.steps)
        return replace(plan, steps=steps, workdir=self.real(plan.workdir), live=None, **texts)

    def is_private(self, path: str) -> bool:
        """Whether only this run sees a write there."""
        real = os.path.realpath(path)
        if self.mirror:
            return is_under(real, self.mirror.root)
        return self.level == "overlay" and not is_open(real, self.writable)

    def in_mirror(self, launch: Launch) -> Launch:
        if not self.mirror:
            return launch
        words = (re.sub(r"(?s)^([-+~\w.]+=)?(/.*)", self._argument, word) for word in launch.argv[1:])
        return replace(launch, argv=(launch.argv[0], *words), cwd=self.mirror.folder(launch.cwd, fills=True))

    def _argument(self, match: re.Match[str]) -> str:
        start, path = match[1] or "", match[2]
        if not self.mirror or is_under(os.path.realpath(path), self.mirror.root, *self.mirror.writable):
            return match[0]
        if is_under(path, self._real_workdir):
            return start + self.mirror.root + path
        # `/api/v1` is not a path, and `/data/new-run` may be one that the trainer makes.
        is_new = not os.path.lexists(path) and path.count("/") > 1 and os.path.isdir("/" + path.split("/")[1])
        return start + (
            self.mirror.entry(path) if is_new and not re.search(r"[*?,:{]", path) else self.mirror.current(path)
        )

    def as_started(self, launch: Launch) -> Launch:
        """A launcher's own shell scripts, such as pyenv's, run as they are."""
        if not self.mirror:
            return launch
        own = self.caller_environ.get("BASH_ENV")
        change = EnvChange("unset", "BASH_ENV") if own is None else EnvChange("set", "BASH_ENV", own)
        return replace(launch, env=(*launch.env, change))

    def held_back(self, step: Step) -> Step:
        """A recipe's own step."""
        if not (mirror := self.mirror):
            return step
        match step:
            case Mkdir():
                return replace(step, path=mirror.folder(step.path))
            case Download() if step.overwrite or not os.path.exists(step.folder):
                return replace(step, folder=mirror.entry(step.folder))
            case Command():
                front = (find_bash(), "-c", '"$@"', "bash") if step.argv[0] in HELD else ()
                log = step.log and mirror.file(step.log, keeps_content=False)
                return replace(step, argv=(*front, *step.argv), cwd=mirror.folder(step.cwd, fills=True), log=log)
        return step


def _has_files_in_shared_memory() -> bool:
    """Landlock must let a run make files there, and cannot tell the new ones from the old."""
    with suppress(OSError), os.scandir(SHARED_MEMORY) as entries:
        staged = (entry for entry in entries if not entry.name.startswith((".", "sem.", "torch_")))
        return any(os.access(entry, os.W_OK) for entry in staged)
    return False
