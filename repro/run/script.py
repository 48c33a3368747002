"""Really running an unedited script, with each launch passed through so that its status is seen."""

from __future__ import annotations

import marshal
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from repro import messages
from repro.plan import Launch, Plan
from repro.plan.secrets import assigned_secrets, mask_argv
from repro.record.processes import process_start
from repro.run.observer import LaunchObserver, RunOptions
from repro.run.output import Logs
from repro.run.prelaunch import prelaunch_server
from repro.run.supervisor import supervise
from repro.trace.script_file import bash_command, saving_faults
from repro.trace.session import Session, open_session
from repro.trace.setup import Setup


def run_script(
    script: str,
    args: Sequence[str],
    cwd: Path,
    environ: Mapping[str, str],
    launchers: Sequence[str] = (),
    grace: float | None = None,
    check: bool = True,
) -> int:
    """The status of the first launch that failed, else the script's own."""
    return start_script(Setup(script, args, cwd, environ, launchers), script, RunOptions(grace, check))[0]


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
    awaits_launches: bool = True,
) -> int:
    running: list[int] = []
    numbers: dict[int, int] = {}

    def admit(launch: Launch, pid: int, failure: int) -> Launch | None:
        if failure:
            return observer.restarted(numbers[pid], failure)
        running[:] = [*(other for other in running if process_start(other)), pid]
        observer.overlapped |= len(running) > 1
        if admitted := observer.admit(launch):
            numbers[pid] = observer.launch_count
        return admitted

    restraints = observer.guard.restraints if observer.guard else None
    with (
        open_session("run", environ, launchers, restraints=restraints) as session,
        prelaunch_server(session.folder, environ, admit),
    ):
        own = {"BASH_ENV": environ["BASH_ENV"]} if "BASH_ENV" in environ else {}
        (session.folder / "runner").write_bytes(marshal.dumps((os.getpid(), own, observer.may_restart)))

        def unfinished() -> bool:
            return awaits_launches and any(
                launch["status"] is None and os.path.exists(f"/proc/{launch['pid']}") for launch in _launches(session)
            )

        outcome = supervise(Path(argv[0]), argv, str(cwd), session.environ, Logs(), observer, unfinished=unfinished)
        failed = _first_failure(ended := _launches(session))
    for launch in (launch for launch in ended if launch["pid"] in numbers):
        observer.note_end(numbers[launch["pid"]], launch["status"], launch.get("ended"))
    if outcome.stopped or not failed:
        return outcome.status
    if failed.get("refused"):
        return 1
    _, line, source = failed["place"].split("|", 2)
    command = shlex.join(mask_argv(failed["argv"])[:3]) + (" ..." if len(failed["argv"]) > 3 else "")
    hidden = f", though the script ended with {outcome.status}" if outcome.status != failed["status"] else ""
    place = f"{os.path.relpath(source, cwd)}:{line}" if source else script
    observer.tell(f"{place}: `{command}` ended with status {failed['status']}{hidden if source else ''}")
    return int(failed["status"])


def _launches(session: Session) -> list[dict[str, Any]]:
    launches = [marshal.loads(path.read_bytes()) for path in session.events.glob("*.launch")]
    return sorted(launches, key=lambda launch: [*map(int, launch["place"].partition("|")[0].split(".")), launch["pid"]])


def _first_failure(launches: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Neither a server that the script stopped is a failure, nor a command that it tried again with success."""
    last_tries = {tuple(launch["argv"]): launch for launch in launches}
    for launch in launches:
        if launch["status"] and not launch["stopped_by_script"] and last_tries[tuple(launch["argv"])]["status"] != 0:
            return launch
    return None
