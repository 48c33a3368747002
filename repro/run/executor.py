"""Carrying out a Plan's steps, in order."""

from __future__ import annotations

import os
import re
import shlex
import signal
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from repro import messages
from repro.compat.programs import find_program
from repro.errors import ReproError
from repro.launch.job import job_of
from repro.launch.launchers import Kind
from repro.masking.secrets import mask_argv, mask_text, secret_values
from repro.plan import Background, CatchUp, Chmod, Command, Download, Echo, Launch, Mkdir, Plan, Step, Summary, Ulimit
from repro.plan.environment import apply_changes
from repro.run.jobs import in_turns, run_together
from repro.run.limits import set_limit
from repro.run.observer import LaunchObserver, RunOptions
from repro.run.permissions import Snapshot
from repro.run.process.output import Logs
from repro.run.process.signals import Stopped, raising_on_stop
from repro.run.process.supervisor import Leftovers, Outcome, Program, supervise
from repro.run.summary import summarise
from repro.trace.programs import UPLOADERS


def execute(plan: Plan, environ: Mapping[str, str], grace: float | None = None, check: bool = True) -> int:
    """Run the plan and return the status of its first failure, or 0. It handles signals: call it in the main thread."""
    return start_plan(plan, environ, RunOptions(grace, check))[0]


def start_plan(plan: Plan, environ: Mapping[str, str], run_options: RunOptions) -> tuple[int, LaunchObserver]:
    require_no_blocker(plan, run_options.check)
    if not plan.live and any(isinstance(step, CatchUp) for step in plan.steps):
        raise ReproError(f"the later steps of {plan.target} are a guess; start its recipe with `repro run`")
    # Such a run is recorded step by step, since what starts is not known before, or passes through bash.
    unfolds = any(isinstance(step, CatchUp | Background) for step in plan.steps)
    observer = LaunchObserver(replace(plan, steps=()) if unfolds else plan, environ, run_options)
    return observer.observe(_Execution(plan, environ, observer, unfolds, run_options.check).run), observer


def require_no_blocker(plan: Plan, check: bool) -> None:
    if check and plan.blockers:
        raise ReproError("\nrepro: error: ".join(plan.blockers))


class _Failed(BaseException):
    """Leaves a recipe whose stage has failed."""


class _Execution:
    def __init__(
        self, plan: Plan, environ: Mapping[str, str], observer: LaunchObserver, unfolds: bool, check: bool
    ) -> None:
        self._check, self._is_a_plain_command = check, observer.is_a_plain_command
        self._plan, self._environ, self._observer, self._unfolds = plan, environ, observer, unfolds
        self._workdir = plan.launches[0].cwd if plan.launches else os.getcwd()
        self._snapshots: dict[Chmod, Snapshot] = {}
        self._warned = set(plan.warnings)
        self._status = 0

    def run(self) -> int:
        for line in self._plan.status_lines:
            messages.say(line)
        try:
            with raising_on_stop():
                self._stage(self._plan.live(self._stage) if self._plan.live else self._plan)
        except _Failed:
            return self._status
        except Stopped as stop:
            self._observer.was_stopped = True
            return stop.status
        for line in self._plan.closing_lines:
            messages.say(line)
        return 0

    def _stage(self, stage: Plan) -> int:
        require_no_blocker(stage, self._check)
        status = 0
        self._observer.secrets.add(set(stage.secrets))
        for warning in stage.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                messages.warn(warning)
        for step in in_turns(stage.steps):
            if not self._status or (isinstance(step, Chmod) and step.always):
                status = self._attempt(step)
                is_forgiven = isinstance(step, Command) and step.may_fail and not self._observer.was_stopped
                self._status = self._status or (0 if is_forgiven else status)
        if self._status:
            raise _Failed
        return status

    def _attempt(self, step: Step | list[Step]) -> int:
        try:
            if isinstance(step, list):
                return run_together(step, self._plan.target, self._environ, self._observer)
            if self._unfolds and self._observer.recorder and not isinstance(step, Launch):
                self._observer.recorder.add_step(step)
            guard = self._observer.guard
            return self._perform(guard.held_back(step) if guard else step)
        except Stopped as stop:
            self._observer.was_stopped = True
            return stop.status
        except ReproError as error:
            self._observer.tell(str(error))
            return error.status
        except OSError as error:
            kind = Background.kind if isinstance(step, list) else step.kind
            self._observer.tell(
                f"the {kind} step failed: {error.strerror}" + (f": {error.filename}" if error.filename else "")
            )
            return 1

    def _perform(self, step: Step) -> int:
        match step:
            case Launch():
                return self._launch(step)
            case Command():
                return self._command(step)
            case Echo():
                messages.say(mask_text(step.line, tuple(self._observer.secrets.values)))
            case Mkdir():
                os.makedirs(step.path, exist_ok=True)
                if step.git_ignored:
                    Path(step.path, ".gitignore").write_text("*\n")
            case Download():
                # urllib and ssl are slow to import, and most runs need neither.
                from repro.recipes.pglbox.download import download

                download(step, self._environ, self._workdir)
            case Chmod() if step in self._snapshots:
                self._snapshots[step].apply_to_new()
            case Ulimit():
                set_limit(step)
            case Summary():
                _print_summary(step)
        return 0

    def _launch(self, planned: Launch) -> int:
        if not (step := self._observer.admit(planned)):
            return 1
        if not self._snapshots:
            self._snapshots = {chmod: Snapshot(chmod) for chmod in self._plan.steps if isinstance(chmod, Chmod)}
        outcome = self._start(step)
        while outcome.status and (again := self._observer.restarted(self._observer.launch_count, outcome.status)):
            outcome = self._start(again)
        self._observer.note_end(self._observer.launch_count, outcome.status, time.time())
        if self._observer.has_had_its_steps():
            # As after a failure, the later steps are left out.
            return 1
        if outcome.status and not outcome.stopped:
            if step.failure_line:
                messages.say(step.failure_line)
            messages.error(f"the trainer ended with status {outcome.status}" + _where_logged(step))
        elif outcome.stopped and not self._observer.reason:
            messages.note(f"repro: stopped by a signal, with status {outcome.status}")
        return outcome.status

    def _command(self, step: Command) -> int:
        folder = None
        if step.replaces:
            from repro.recipes.pglbox.folders import DataFolder

            folder = DataFolder(step.replaces)
            folder.check_replaceable(step.overwrite, step.cwd)
            # A marker from an earlier run says nothing about this one.
            for marker in filter(None, (step.success_file, step.failure_file)):
                Path(marker).unlink(missing_ok=True)
        outcome = self._start(step)
        failed = bool(step.failure_file and os.path.exists(step.failure_file))
        unfinished = bool(step.success_file and not os.path.exists(step.success_file))
        # After an overwrite that broke off, the files may still be the user's.
        if folder and folder.path.is_dir() and not (step.overwrite and unfinished):
            folder.mark(None)
        if not outcome.stopped and step.log and (outcome.status or failed or unfinished):
            name = os.path.basename(step.argv[1] if step.argv[0] == "bash" else step.argv[0])
            raise ReproError(f"{name} failed, so the trainer was not started{_where_logged(step)}", outcome.status or 1)
        if outcome.status and not (outcome.stopped or step.may_fail):
            is_shell_call = step.argv[:2] == ("bash", "-c") and len(step.argv) > 2
            text = (
                re.sub(r"^(export -n [\w ]+; )?", "", step.argv[2])
                if is_shell_call
                else shlex.join(mask_argv(step.argv))
            )
            shown = mask_text(" ".join(text.split()), tuple(self._observer.secrets.values))[:100]
            self._observer.tell(f"`{shown}` ended with status {outcome.status}")
        return outcome.status or int(failed or unfinished)

    def _start(self, step: Launch | Command) -> Outcome:
        environ = apply_changes(step.env, self._environ)
        if not os.path.isdir(step.cwd):
            raise ReproError(f"the folder {step.cwd} is missing, so {step.argv[0]} cannot start there")
        program = find_program(step.argv[0], environ, Path(step.cwd))
        if not program:
            raise ReproError(f"{step.argv[0]} is not on PATH; activate the training environment that has it", 127)
        if isinstance(step, Launch):
            if step.print_program_path:
                messages.say(str(program))
            messages.note(f"+ {mask_text(shlex.join(mask_argv(step.argv)), tuple(self._observer.secrets.values))}")
        self._observer.secrets.add(secret_values(step.argv, environ))
        if "PWD" in environ and os.path.realpath(environ["PWD"]) != os.path.realpath(step.cwd):
            environ["PWD"] = step.cwd
        started = Program(program, step.argv, step.cwd, environ, status_of=self._status_of)
        if isinstance(step, Command):
            if (uploads := self._observer.uploads) and program.name in UPLOADERS:
                words = [*uploads.front, str(program), *step.argv[1:]]
                started = started._replace(path=Path(words[0]), argv=words)
            elif uploads:
                started = started._replace(environ=apply_changes(uploads.path_changes(environ), environ))
            # A helper such as `ray start` is there to leave a daemon, also in a test run.
            return supervise(started._replace(leftovers=Leftovers.DAEMONS), Logs(step.log), self._observer)
        is_a_launcher = job_of(step, {}).launcher.kind is Kind.RANKS
        started = started._replace(is_a_launcher=is_a_launcher, raises_core_limit=step.raise_core_limit)
        if step.output:
            redirected = ["sh", "-c", 'exec "$@" >"$0"', step.output, str(program), *step.argv[1:]]
            started = started._replace(path=Path("/bin/sh"), argv=redirected)
        return supervise(started, Logs(step.log, step.error_log, step.appends), self._observer)

    def _status_of(self, outcome: Outcome) -> int:
        """A recipe stands for a script, which would have died of the signal. torchrun reports every signal as 1."""
        if outcome.stop_signal and outcome.status in (0, 1, 128 + signal.SIGKILL) and not self._is_a_plain_command:
            return 128 + outcome.stop_signal
        return outcome.status


def _where_logged(step: Launch | Command) -> str:
    return f"; its output is in {step.log}" if step.log else ""


def _print_summary(step: Summary) -> None:
    lines = summarise(step.log, step.global_batch_size) if os.path.isfile(step.log) else []
    if not lines:
        messages.warn(f"no throughput summary: {step.log} has no line with 'elapsed time per iteration'")
    for line in lines:
        messages.say(line)
