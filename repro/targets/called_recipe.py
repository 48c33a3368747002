"""A recipe that a traced or supervised script calls. Its steps go through bash, and so are that script's own."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import NamedTuple

from repro import messages
from repro.compat.programs import find_bash
from repro.errors import ReproError
from repro.plan import Background, CatchUp, Command, Echo, Foreground, Launch, Mkdir, Plan, Step, Ulimit, Wait
from repro.plan.bash_form import as_bash, in_memory
from repro.run.observer import RunOptions
from repro.run.process.output import move_aside
from repro.targets.target import resized
from repro.trace.setup import Resize

_IN_BASH = (Launch, Command, Echo, Mkdir, Ulimit, Background, Foreground, Wait, CatchUp)


class Caller(NamedTuple):
    """The interceptor of the script that has called us."""

    is_a_trace: bool
    # A trace or a test run, in which nothing may train out of its sight.
    is_a_test: bool
    # The clock of a golden or a comparison.
    fixed_time: int | None
    # Whether the trace goes on past a command that fails.
    forgives: bool


def caller_of(environ: Mapping[str, str]) -> Caller | None:
    if "_REPRO_AT" not in environ:
        return None
    question = 'echo; echo "${_repro_mode-}|${_repro_is_optional-}|${_repro_stable-}|${_repro_forgiven-}"'
    done = subprocess.run([find_bash(), "-c", question], env=environ, stdin=subprocess.DEVNULL, capture_output=True)
    if not (answer := re.search(r"(?m)^(trace|run)\|(\w*)\|([0-9]*)\|(.*)$", os.fsdecode(done.stdout))):
        return None
    mode, is_optional, stable, forgiven = answer.groups()
    return Caller(
        is_a_trace=mode == "trace",
        is_a_test=not is_optional,
        fixed_time=int(stable) if stable else None,
        forgives=" failures " in forgiven,
    )


def fits_in_bash(plan: Plan) -> bool:
    """Tell whether bash can do all of it. A download, for one, needs a run of its own."""
    return all(isinstance(step, _IN_BASH) for step in plan.steps)


def hand_over(plan: Plan, environ: Mapping[str, str], caller: Caller, resize: Resize | None) -> None:
    """Carry out the plan. A failed step raises ReproError with its status."""
    resizer = resized(RunOptions(), resize, environ, plan).resizer

    def perform(stage: Plan) -> int:
        if stage.blockers and not caller.is_a_trace:
            raise ReproError("\nrepro: error: ".join(stage.blockers))
        for warning in (*stage.warnings, *stage.blockers):
            messages.warn(warning)
        steps, question = split_off_question(
            [resizer(one) if resizer and isinstance(one, Launch) else one for one in stage.steps]
        )
        if not caller.is_a_test:
            logs = {log for one in stage.launches if not one.appends for log in (one.log, one.error_log) if log}
            for log in logs:
                move_aside(log)
        stops_at = () if caller.forgives else (Launch, Command)
        if status := run_bash(as_bash(steps, environ, stops_at), environ, plan.target):
            raise ReproError(f"a step of {plan.target} ended with status {status}", status)
        return run_bash(as_bash([question], environ), environ, plan.target) if question else 0

    for line in plan.status_lines:
        messages.say(line)
    with closing(resizer) if resizer else nullcontext():
        perform(plan.live(perform) if plan.live else plan)


def split_off_question(steps: Sequence[Step]) -> tuple[Sequence[Step], Command | None]:
    """Set apart a last command whose status the recipe may be asking for. It cannot ask while a job still runs."""
    is_alone = next((isinstance(step, Wait) for step in steps[::-1] if isinstance(step, Background | Wait)), True)
    if is_alone and steps and isinstance(last := steps[-1], Command) and last.may_fail:
        return steps[:-1], replace(last, may_fail=False)
    return steps, None


def run_bash(text: str, environ: Mapping[str, str], name: str) -> int:
    handle = in_memory(text)
    argv = [find_bash(), "-c", f'eval "$(</dev/fd/{handle})"', name]
    shell = subprocess.Popen(argv, env=environ, pass_fds=[handle])
    os.close(handle)
    try:
        status = shell.wait()
    except KeyboardInterrupt:
        # The trainer has had the signal too, and may be saving.
        shell.wait()
        raise
    return 128 - status if status < 0 else status
