"""Steps that run side by side. Bash starts them, and each launch passes through as a script's does."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from repro.compat.programs import find_bash
from repro.plan import Background, Command, Foreground, Launch, Step, Wait
from repro.plan.bash_form import as_bash, in_memory
from repro.run.observer import LaunchObserver
from repro.run.process.output import move_aside
from repro.run.process.supervisor import Leftovers
from repro.run.script import run_in_bash


def in_turns(steps: Sequence[Step]) -> Iterator[Step | list[Step]]:
    """All from the start of a job to the wait for it is one turn."""
    together: list[Step] = []
    depth = 0
    for step in steps:
        depth += isinstance(step, Background) - isinstance(step, Foreground)
        if not (together or depth):
            yield step
            continue
        together.append(step)
        if isinstance(step, Wait) and not depth:
            yield together
            together = []
    if together:
        yield together


def run_together(steps: Sequence[Step], target: str, environ: Mapping[str, str], observer: LaunchObserver) -> int:
    launches = [step for step in steps if isinstance(step, Launch)]
    for log in {log for launch in launches if not launch.appends for log in (launch.log, launch.error_log) if log}:
        move_aside(log)
    # A failure skips the step that stops a server, which the run would then await forever.
    stops_a_job = any(
        isinstance(step, Command) and re.search(r"\bp?kill(all)?\b", " ".join(step.argv)) for step in steps
    )
    handle = in_memory(as_bash(steps, environ))
    try:
        argv = [find_bash(), "-c", f'eval "$(</proc/{os.getpid()}/fd/{handle})"', target]
        launchers = [os.path.basename(launch.argv[0]) for launch in launches]
        leftovers = Leftovers.SERVERS if stops_a_job else Leftovers.KEPT
        return run_in_bash(argv, target, Path.cwd(), environ, launchers, observer, leftovers)
    finally:
        os.close(handle)
