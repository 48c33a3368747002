"""Really running an unedited script, with each launch passed through so that its status is seen."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from repro import messages
from repro.errors import ReproError
from repro.masking.secrets import assigned_secrets, mask_argv
from repro.plan import Plan
from repro.run.launch_server import LaunchServer, ScriptLaunch
from repro.run.observer import LaunchObserver, RunOptions
from repro.run.process.output import Logs
from repro.run.process.supervisor import Leftovers, Outcome, Program, supervise
from repro.trace.script_file import bash_command, saving_faults
from repro.trace.session import open_session
from repro.trace.setup import Setup


def start_script(setup: Setup, name: str, run_options: RunOptions) -> tuple[int, LaunchObserver]:
    argv, cwd, environ = bash_command(setup), setup.cwd, setup.environ
    for fault in saving_faults(setup):
        messages.warn(fault)
    secrets = [value for value in assigned_secrets(setup.content()) if not re.search(r"[$`]", value)]
    plan = Plan(name, (), secrets=tuple(secrets), workdir=str(cwd))
    observer = LaunchObserver(plan, environ, run_options, setup.args)
    return observer.observe(lambda: run_in_bash(argv, name, cwd, environ, setup.launchers, observer)), observer


def run_in_bash(
    argv: list[str],
    script: str,
    cwd: Path,
    environ: Mapping[str, str],
    launchers: Sequence[str],
    observer: LaunchObserver,
    leftovers: Leftovers = Leftovers.KEPT,
) -> int:
    """Return the status of the first launch that failed, else the script's own."""
    program = Program(Path(argv[0]), argv, str(cwd), environ, leftovers=leftovers)
    restraints = observer.guard.restraints if observer.guard else None
    front = observer.uploads.front if observer.uploads else ()
    with ExitStack() as stack:
        try:
            opening = open_session("run", environ, launchers, restraints=restraints, before_uploaders=front)
            session = stack.enter_context(opening)
            server = stack.enter_context(closing(LaunchServer(session.folder, environ, observer)))
        except OSError as error:
            reason = f"no temporary folder can be written ({error.strerror})"
            if observer.is_a_test:
                raise ReproError(f"{reason}; free some space in /dev/shm or TMPDIR", 2) from None
            observer.note_lost_storage(reason)
            return supervise(program, Logs(), observer).status

        def status_of(outcome: Outcome) -> int:
            if not (session.folder / "launches").exists():
                observer.note_lost_storage(f"{session.folder.parent} was emptied")
            was_ended = outcome.died_of_a_signal or (outcome.stopped and outcome.status)
            failed = None if was_ended else server.first_failure(outcome.stopped)
            if failed and failed.number:
                observer.tell(_failure_line(failed, script, cwd, outcome.status))
            return failed.status or 1 if failed else outcome.status

        watched = program._replace(environ=session.environ, launches=server, status_of=status_of)
        return supervise(watched, Logs(), observer).status


def _failure_line(failed: ScriptLaunch, script: str, cwd: Path, scripts_status: int) -> str:
    launch = failed.launch
    command = shlex.join(mask_argv(launch.argv)[:3]) + (" ..." if len(launch.argv) > 3 else "")
    told = f"`{command}` ended with status {failed.status}"
    if not launch.source:
        return f"{script}: {told}"
    hidden = f", though the script ended with {scripts_status}" if scripts_status != failed.status else ""
    return f"{os.path.relpath(launch.source, cwd)}:{launch.line}: {told}{hidden}"
