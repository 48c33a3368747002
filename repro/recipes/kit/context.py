"""A recipe's only view of the world. Tests pass their own."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from repro.compat import files, programs, sourcing
from repro.devices import visible
from repro.devices.kinds import KINDS
from repro.errors import ReproError
from repro.plan import EnvChange, Perform

if TYPE_CHECKING:
    from repro.devices.machine import Machine

_FIND_PACKAGE = """
import importlib.util, sys
spec = importlib.util.find_spec(sys.argv[1])
print(*(spec and spec.submodule_search_locations or []), sep="\\n")
"""


@dataclass(frozen=True)
class Context:
    # Where the trainer runs. It is absolute.
    workdir: Path
    environ: Mapping[str, str]
    smoke: bool = False
    device: str = "auto"
    trainer_args: tuple[str, ...] = ()
    # `--config` exports count as the caller's own; `--env` wins over the recipe's.
    config_env: tuple[EnvChange, ...] = ()
    env_overrides: tuple[EnvChange, ...] = ()
    # Where the command was typed, if not in `workdir`.
    caller_dir: Path | None = None
    # `repro RECIPE` with no option that speaks of a real job.
    bare_call: bool = False
    fixed_time: int | None = None
    # Whether the recipe has declared that it reads `trainer_args` itself.
    reads_arguments: bool = False
    # For a plan in stages: what gets each one, and whether those after the first are wanted before it has run.
    perform: Perform | None = None
    guesses: bool = True

    def now(self) -> time.struct_time:
        return time.localtime() if self.fixed_time is None else time.gmtime(self.fixed_time)

    def seconds(self) -> int:
        return int(time.time()) if self.fixed_time is None else self.fixed_time

    def random_number(self) -> int:
        """From 0 to 32767. With a fixed time it is fixed too."""
        return (int.from_bytes(os.urandom(2), "big") if self.fixed_time is None else self.fixed_time) % 32768

    def process_id(self) -> int:
        return os.getpid() if self.fixed_time is None else self.random_number()

    def give_up(self, message: str, status: int, cause: str) -> None:
        """Where a script would for "failures" under `set -e`, or for "variables" under `set -u`."""
        raise ReproError(message, status)

    def stops_at_failures(self) -> bool:
        """Tell whether `set -e` holds. The proof of a port may go on past what is missing on this machine."""
        return True

    def shell(self, argv: Sequence[str], environ: Mapping[str, str], cwd: Path) -> tuple[int, str]:
        """Its status and its output."""
        import subprocess

        try:
            done = subprocess.run(
                argv,
                env=environ,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                # In a run, it may read all the data.
                timeout=sourcing.TIME_LIMIT_SECONDS if self.guesses else None,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ReproError(f"the recipe's shell call failed: {error}") from None
        return done.returncode, os.fsdecode(done.stdout)

    @property
    def is_restart(self) -> bool:
        """Whether the scheduler has started this job before."""
        return "REPRO_RESUME_SINCE" in self.environ or self.environ.get("SLURM_RESTART_COUNT", "0") != "0"

    def own_checkpoints(self, folder: str | Path, pattern: str) -> list[Path]:
        """Those that an earlier start of this job wrote."""
        since = self.environ.get("REPRO_RESUME_SINCE", "").partition(".")[0]
        found = self.path(folder).glob(pattern) if self.is_restart else ()
        return [path for path in found if path.stat().st_mtime >= (int(since) if since.isdecimal() else 0)]

    def path(self, name: str | Path) -> Path:
        """A path as the trainer will see it."""
        return self.workdir / name

    def input_file(self, name: str) -> Path:
        """A file that we read ourselves: beside the caller if it is there, else in the workdir."""
        expanded = os.path.expanduser(name)
        if self.caller_dir and self.exists(self.caller_dir / expanded):
            return self.caller_dir / expanded
        return self.path(expanded)

    def exists(self, name: str | Path) -> bool:
        return os.path.exists(self.path(name))

    def read_bytes(self, name: str | Path, limit: int) -> bytes:
        return files.read_limited(self.path(name), limit)

    def source_text(self, name: str | Path) -> str:
        """Of a Python file; empty where there is none."""
        from repro.launch.source import Source

        return Source(str(self.path(name))).text if self.exists(name) else ""

    def source(
        self,
        path: Path,
        environ: Mapping[str, str],
        variables: Mapping[str, str] | None = None,
        commands: str | None = None,
    ) -> sourcing.Sourced:
        return sourcing.source(path, environ, self.workdir, variables, commands=commands)

    def find_program(self, name: str, environ: Mapping[str, str]) -> Path | None:
        return programs.find_program(name, environ, self.workdir)

    def find_package(self, name: str, launcher: str, environ: Mapping[str, str]) -> Path | None:
        """The folder that the launcher's Python would import `name` from. Nothing is imported."""
        if self.exists(f"{name}/__init__.py"):
            return self.path(name)
        program = self.find_program(launcher, environ)
        if not program:
            return self.path(name) if self.exists(name) else None
        import subprocess

        python = environ.get("PYTHON_EXEC") or programs.python_behind(program, environ) or sys.executable
        try:
            printed = subprocess.run(
                [python, "-c", _FIND_PACKAGE, name], cwd=self.workdir, env=environ, capture_output=True, timeout=60
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            return None
        folders = [line for line in os.fsdecode(printed).splitlines() if line and self.exists(line)]
        return self.path(folders[0]) if folders else None

    def visible_count(self, device: str, environ: Mapping[str, str]) -> int | None:
        if device not in KINDS:
            raise ReproError(f"{device!r} is not a kind of device; name one of {', '.join(KINDS)}")
        return visible.visible_count(KINDS[device], environ)

    def free_port(self) -> int:
        import socket

        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            return int(listener.getsockname()[1])

    def machine(self, environ: Mapping[str, str]) -> Machine:
        from repro.devices.machine import Machine

        return Machine(environ)
