"""The Python that really trains, and asking it a question."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any

from repro.compat.programs import find_program, python_behind
from repro.launch.job import Job
from repro.launch.launchers import PYTHON, Kind


def python_of(job: Job) -> Path | None:
    starters, cwd = job.command.starters, Path(job.cwd)
    if job.command.has_unknown_starter or any(one.launcher.kind is Kind.ENVIRONMENT for one in starters):
        return None
    if job.launcher.python_variable and (chosen := job.environ.get(job.launcher.python_variable)):
        return find_program(chosen, job.environ, cwd)
    if named := [one.words[0] for one in starters if one.launcher is PYTHON]:
        return find_program(named[-1], job.environ, cwd)
    program = find_program(job.program, job.environ, cwd)
    # A trainer of its own may lie beside any Python.
    is_known = any(one.launcher.kind is Kind.RANKS for one in starters) or job.source.text.startswith("#!")
    return python_behind(program, job.environ) if program and is_known else None


def is_plain(python: Path) -> bool:
    """A wrapper named `python` may do anything, such as queue a job, so it is started only when the target says."""
    try:
        with python.open("rb") as file:
            return file.read(4) == b"\x7fELF" or python.parent.name == "shims"
    except OSError:
        return False


def ask(job: Job, program: Path, question: Any, seconds: float) -> Any:
    """Run a file of ours in the trainer's Python. It prints JSON as its last line. None where there is no answer."""
    if not (python := python_of(job)) or not is_plain(python):
        return None
    # With -c the working directory is importable, as for `python -m`, and our own folder is not.
    argv = [str(python), "-c", program.read_text(), json.dumps(question)]
    try:
        done = subprocess.run(
            argv,
            cwd=job.cwd,
            env=job.environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
        )
        return json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError):
        return None
