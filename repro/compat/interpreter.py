"""The Python that really trains, and asking it a question."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from repro.compat.programs import find_program, python_behind
from repro.plan.job import Job
from repro.plan.launchers import ENVIRONMENT_MANAGERS


def python_of(job: Job) -> Path | None:
    if job.carrier in ENVIRONMENT_MANAGERS:
        return None
    cwd = Path(job.environ.get("PWD", ""))
    named = [
        word for word in job.words[job.program_at : job.arguments_at] if os.path.basename(word).startswith("python")
    ]
    if job.launcher == "torchrun" and job.environ.get("PYTHON_EXEC"):
        named = [job.environ["PYTHON_EXEC"]]
    if named and not named[0].endswith(".py"):
        return find_program(named[0], job.environ, cwd)
    program = find_program(job.words[job.program_at], job.environ, cwd)
    return program and python_behind(program, job.environ)


def _is_plain(python: Path) -> bool:
    """A wrapper named `python` may do anything, such as queue a job, so it is started only when the target says."""
    try:
        with python.open("rb") as file:
            return file.read(4) == b"\x7fELF" or python.parent.name == "shims"
    except OSError:
        return False


def ask(job: Job, program: Path, question: Any, seconds: float) -> Any:
    """Run a file of ours in the trainer's Python. It prints JSON as its last line. None where there is no answer."""
    if not (python := python_of(job)) or not _is_plain(python):
        return None
    # With -c the working directory is importable, as for `python -m`, and our own folder is not.
    argv = [str(python), "-c", program.read_text(), json.dumps(question)]
    try:
        done = subprocess.run(
            argv,
            cwd=job.environ["PWD"],
            env=job.environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
        )
        return json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError):
        return None
