"""Really running any target."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from repro import messages
from repro.errors import ReproError
from repro.plan import Summary
from repro.run.executor import start_plan
from repro.run.observer import LaunchObserver, RunOptions
from repro.run.script import start_script
from repro.trace.setup import Setup
from repro.workflows.targets import is_script, plan_of


def run_target(setup: Setup, run_options: RunOptions) -> tuple[int, LaunchObserver]:
    if is_script(setup):
        return start_script(setup.script, setup.args, setup.cwd, setup.environ, setup.launchers, run_options)
    if setup.script.lower().endswith(".json"):
        raise ReproError(f"{setup.script} is a saved plan, which cannot be run; name its script or recipe", 2)
    plan = plan_of(setup, will_run=True)
    for warning in plan.warnings:
        messages.warn(warning)
    # A summary would read the log in its usual place.
    steps = tuple(step for step in plan.steps if not (run_options.adjust and isinstance(step, Summary)))
    return start_plan(replace(plan, steps=steps), setup.environ, run_options)


@contextmanager
def output_to_stderr(wanted: bool = True) -> Iterator[None]:
    """So that standard output holds the verdict alone."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2 if wanted else 1, 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
