"""What goes with every run, of a recipe or a script: the checks, the record, and the watch for a stall."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Protocol

from repro import messages
from repro.errors import ReproError
from repro.launch.configs.snapshot import secrets_in
from repro.launch.job import job_of
from repro.masking.redactor import Secrets
from repro.masking.secrets import secret_values
from repro.plan import EnvChange, Launch, Plan
from repro.probe.options import Options
from repro.record.model import Record, Run
from repro.record.stack_requests import ask_the_other_nodes
from repro.record.store import Store
from repro.run.follower import Follower
from repro.run.probing import Probing, deterministic, probing
from repro.run.process.output import Capture, Logs
from repro.run.ranks import Progress, Ranks
from repro.run.recording.recorder import Recorder
from repro.run.restart.restarting import Restarter, Restarts
from repro.run.trackers import offline_variables
from repro.run.uploads import HeldUploads
from repro.run.watch import Alarm, Watch
from repro.settings import load_settings
from repro.trace.watchdog import is_watchdog_killed

if TYPE_CHECKING:
    from repro.check.preflight import Preflight
    from repro.protection.guard import Guard

# Slurm and Kubernetes kill 30 s after their SIGTERM.
DEFAULT_GRACE_SECONDS = 20
STALLED_STATUS = 124
_MOST_FOLLOWED = 64


class Resizing(Protocol):
    def __call__(self, launch: Launch) -> Launch: ...

    def require_all(self) -> None:
        """Raise ReproError if no launch has had one of the changes."""

    def close(self) -> None: ...


class Spread(Protocol):
    """Starts a launch on each node of an allocation."""

    def takes(self, launch: Launch) -> bool: ...

    def __call__(self, launch: Launch) -> Launch: ...


@dataclass(frozen=True)
class RunOptions:
    """How a target is run."""

    grace: float | None = None
    check: bool = True
    stall_timeout: float | None = None
    deterministic: bool = False
    # Without a store there is no record. `command` is what followed `repro`, and `details` go into run.json.
    store: Store | None = None
    command: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    # `--set` and `--processes`, which come before any other change.
    resizer: Resizing | None = None
    # Changes each launch before it starts. Its ReproError ends the run.
    adjust: Callable[[Launch], Launch] | None = None
    # Has the last word on a launch that passed the checks, given the secrets. Its ReproError ends the run too.
    approve: Callable[[Launch, set[str]], None] | None = None
    # Sees all the output, and says whether the run has gone far enough.
    is_enough: Callable[[bytes, Progress | None], bool] | None = None
    probe: Options = field(default_factory=Options)
    # Set where the run is protected.
    guard: Guard | None = None
    # It posts to no experiment tracker, and its log stays as it was printed.
    is_a_test: bool = False
    # An entry point gives its launcher exactly the original's variables.
    gives_the_run_id: bool = True
    stops_on_nan: bool = False
    restarter: Restarter | None = None
    spread: Spread | None = None
    # Its status after a signal is the trainer's own.
    is_a_plain_command: bool = False


class LaunchObserver:
    def __init__(
        self, plan: Plan, environ: Mapping[str, str], run_options: RunOptions, passed: Sequence[str] = ()
    ) -> None:
        """`plan` has no steps where they become known as the run goes. `passed` are a script's arguments."""
        self._plan, self._environ, self._options = plan, environ, run_options
        self._workdir = Path(plan.workdir or os.getcwd())
        self.grace, self.is_a_plain_command = run_options.grace, run_options.is_a_plain_command
        self.is_a_test = run_options.is_a_test or bool(run_options.guard)
        self.secrets = Secrets({*plan.secrets, *secret_values(run_options.command, environ)})
        self._passed, self.guard = passed, run_options.guard
        self.recorder: Recorder | None = None
        self._probing = Probing(Options())
        self._capture: Capture | None = None
        self._for_each_launch: dict[str, str] = {}
        self.launch_count = 0
        self._followers: dict[str, Follower] = {}
        self._lock, self._follow_lock = threading.Lock(), threading.Lock()
        self._gap = ""
        self.uploads: HeldUploads | None = None
        self._watch = Watch(Ranks(""), None, run_options.stall_timeout, False, str)
        self._restarts: Restarts | None = None
        self._nan_step: int | None = None
        # Why we end the run ourselves: refused, stalled, nan or enough.
        self.reason: str | None = None
        self.refusal: ReproError | None = None
        self.was_stopped = self.overlapped = self._has_launched = self._has_refused = False

    @property
    def grace_of_ranks(self) -> float | None:
        """The ranks of a dead launcher must be gone before it starts again."""
        return DEFAULT_GRACE_SECONDS if self.grace is None and self._restarts else self.grace

    @cached_property
    def preflight(self) -> Preflight | None:
        """Loaded late, so that a script can start meanwhile."""
        if not self._options.check:
            return None
        from repro.check.preflight import Preflight

        return Preflight(self._workdir, self._passed)

    def observe(self, work: Callable[[], int]) -> int:
        if store := self._options.store:
            environ = self.guard.caller_environ if self.guard else self._environ
            shared = load_settings(self._workdir).share_runs
            self.recorder = Recorder(store, self._plan, environ, self.secrets.values, shared, self._real)
            self.recorder.start(
                self._options.command,
                {"deterministic": self._options.deterministic, **self._options.details},
                bool(self._options.restarter),
            )
            self.secrets.on_new = self.recorder.log.erase if self.recorder.log else None
        asked = deterministic(self._options.probe) if self._options.deterministic else self._options.probe
        asked = asked._replace(is_a_test=self.is_a_test, may_be_signalled=bool(self._options.stall_timeout))
        asked = asked._replace(checks_losses=self._options.stops_on_nan, is_spread=bool(self._options.spread))
        asked = asked._replace(copies_to_move=bool(self._options.guard and self._options.guard.refuses_moves))
        with ExitStack() as stack:
            if self._options.resizer:
                stack.callback(self._options.resizer.close)
            if self.is_a_test:
                folder = stack.enter_context(TemporaryDirectory(prefix="repro-", ignore_cleanup_errors=True))
                self._for_each_launch |= offline_variables(folder)
                self.uploads = stack.enter_context(HeldUploads(folder, self._real, self.secrets))
                asked = asked._replace(held_uploads=self.uploads.list_path)
            record = self.recorder.folder if self.recorder else None
            self._probing = stack.enter_context(probing(asked, record, self.note_lost_storage))
            ranks, limits = (
                Ranks(self._probing.options.private),
                (self._options.stall_timeout, self._options.stops_on_nan),
            )
            self._watch = Watch(ranks, self.recorder, *limits, self._real)
            if self._options.restarter and self.recorder and record and self._probing.options.private:
                self._restarts = Restarts(self._options.restarter, self.recorder, self._probing, ranks, self._note)
            elif self._options.restarter and not (self._gap or (self.recorder and not record)):
                messages.warn("--max-restarts is off, since it needs the run's record")
            if self.recorder and self._options.gives_the_run_id:
                self._for_each_launch["REPRO_RUN_ID"] = self.recorder.id
            return self._status_of(work)

    def _status_of(self, work: Callable[[], int]) -> int:
        status = 1
        try:
            status = work()
            self._note_refusal()
            self._note_a_lost_folder()
            self.has_had_its_steps()
            self._look_a_last_time(status)
            if self._options.resizer and not (status or self.reason):
                self._options.resizer.require_all()
            status = {
                "nan": 1,
                "stalled": STALLED_STATUS,
                "enough": 0,
                "refused": self.refusal.status if self.refusal else 1,
            }.get(self.reason or "", status)
        except ReproError as error:
            status = error.status
            self.keep(os.fsencode(f"repro: error: {error}\n"))
            raise
        finally:
            self._follow(is_last=True)
            if self.recorder:
                self.recorder.is_interrupted = self.was_stopped and not self.reason
                self._finish(self.recorder, status)
        if self.refusal:
            raise self.refusal
        return status

    def _look_a_last_time(self, status: int) -> None:
        """A short run may be over before the watch has seen its NaN."""
        if self._options.stops_on_nan and not self.reason and not status:
            self._follow(is_last=True)
            self._watch.ranks.beats()
            if alarm := self._watch.nan():
                self._act_on(alarm)

    def _finish(self, recorder: Recorder, status: int) -> None:
        word = self._status_word(status)
        details: dict[str, Any] = {"overlapped": self.overlapped, "stopped_on_nan": self._nan_step}
        if self._gap:
            details["incomplete"] = self._gap
        recorder.finish(word, status, details, self._probing.options, folds_the_log=not self._options.is_a_test)
        if not recorder.folder:
            return
        if word == "failed":
            self._watch.save_resources(self._real(str(self._workdir)))
        if (word in ("failed", "stalled") or recorder.has_a_nan) and self._has_launched and self._options.store:
            from repro.diagnose.runs import diagnosis_lines

            for line in diagnosis_lines(self._options.store, recorder.id):
                messages.note(line)
        if word in ("succeeded", "stopped") and recorder.has_steps and not (self.is_a_test or recorder.is_interrupted):
            _tell_the_findings(recorder.folder)
        messages.note(f"repro: recorded as {recorder.id}")

    def has_had_its_steps(self) -> bool:
        """Asked after a launch. If the probe has stopped it, nothing more of the target runs."""
        if self._probing.has_stopped and self.reason in (None, "enough"):
            self.reason, self.was_stopped = "enough", True
        return self._probing.has_stopped

    def _real(self, text: str) -> str:
        return self.guard.real(text) if self.guard else text

    def _status_word(self, status: int) -> str:
        if self.reason == "stalled":
            return "stalled"
        if self.reason == "nan":
            return "failed"
        if self.reason == "refused" or (self._has_refused and not self._has_launched):
            return "refused"
        if self.was_stopped:
            return "killed" if is_watchdog_killed() else "stopped"
        return "failed" if status else "succeeded"

    def admit(self, planned: Launch, may_overlap: bool = False) -> Launch | None:
        """Return the launch as it should start, or None. `may_overlap` is whether others may run beside it."""
        try:
            return self._admitted(planned, may_overlap)
        except ReproError as error:
            self._refuse(error)
            return None

    def _refuse(self, error: ReproError) -> None:
        self.reason, self.refusal = "refused", error
        self.keep(os.fsencode(f"repro: error: {error}\n"))

    def _note_refusal(self) -> None:
        """Of a command that a protected run could not hold back."""
        if self.guard and not self.refusal and (error := self.guard.refusal()):
            self._refuse(error)

    def _admitted(self, planned: Launch, may_overlap: bool) -> Launch | None:
        run_options = self._options
        self._note_refusal()
        if self.refusal and (self.guard or run_options.resizer):
            return None
        launch = run_options.resizer(planned) if run_options.resizer else planned
        launch = run_options.adjust(launch) if run_options.adjust else launch
        job = job_of(launch, self._environ)
        self.secrets.add(secret_values(launch.argv, job.environ).union(*map(secrets_in, job.configs)))
        if self.preflight and not self.preflight.allows(launch, job, self.keep):
            self._has_refused = True
            return None
        if run_options.approve:
            run_options.approve(launch, self.secrets.values)
        self._has_launched = True
        self.launch_count += 1
        # What an earlier launch printed last is still to be copied.
        if self._capture and self.launch_count > 1 and not self.overlapped:
            self._capture.catch_up()
        with self._follow_lock:
            paths = {*launch.stdout, *launch.stderr}
            for path in [path for path in self._followers if path in paths or not self.overlapped]:
                self._followers[path].copy_to(self.keep, is_last=True)
            self._followers |= {path: Follower(path, self.secrets) for path in paths}
            while len(self._followers) > _MOST_FOLLOWED:
                self._followers.pop(next(iter(self._followers))).copy_to(self.keep, is_last=True)
        if self.recorder:
            self.recorder.add_launch(launch, job, planned)
        added = (EnvChange("set", name, value) for name, value in self._for_each_launch.items())
        launch = replace(launch, env=(*launch.env, *added))
        if run_options.stall_timeout or run_options.is_enough or run_options.stops_on_nan or self._restarts:
            # Into a pipe, Python writes only every 8 KB, which would look like silence.
            launch = replace(launch, env=(*launch.env, EnvChange("set", "PYTHONUNBUFFERED", "1")))
        if self.uploads:
            launch = replace(launch, env=(*launch.env, *self.uploads.path_changes(job.environ)))
        launch = self.guard.as_started(launch) if self.guard else launch
        if self._restarts:
            self._restarts.launches[self.launch_count] = launch
        launch = self._probing.added_to(launch, job, may_overlap)
        return run_options.spread(launch) if run_options.spread and run_options.spread.takes(launch) else launch

    def restarted(self, number: int, status: int) -> Launch | None:
        """The launch that goes on after that one has failed."""
        if not self._restarts or self.reason or self.was_stopped:
            return None
        if self._capture:
            self._capture.catch_up()
        self._follow(is_last=True)
        if not (again := self._restarts.after_a_failure(number, status)):
            return None
        self._watch.hear(b"")
        return self._probing.with_options(again[1], again[0], job_of(again[0], self._environ))

    def note_end(self, number: int, status: int | None, ended: float | None) -> None:
        """Of the launch that was admitted as that one, counted from 1."""
        if self.recorder:
            self.recorder.end_launch(number, status, ended)

    def capture(self, logs: Logs) -> Capture | None:
        """None where nobody needs the output, so that the program can write to ours."""
        self._watch.hear(b"")
        is_needed = (
            logs.main
            or logs.errors
            or self.recorder
            or self._options.stall_timeout
            or self._options.is_enough
            or self._options.stops_on_nan
        )
        self._capture = (
            Capture(logs, self.secrets, self.keep, lambda: self.reason in ("enough", "nan", "stalled"))
            if is_needed
            else None
        )
        return self._capture

    def keep(self, output: bytes) -> None:
        self._watch.hear(output)
        if self.recorder and self.recorder.log:
            self.recorder.log.write(output)
        self._ask_if_enough(output)

    def _ask_if_enough(self, output: bytes) -> None:
        if self._options.is_enough and not self.reason:
            with self._lock:
                seen = self._watch.ranks.progress() if self._probing.counts_steps else None
                is_enough = self._options.is_enough(output, seen)
                self.reason = "enough" if is_enough else self.reason

    def excuse_the_pause(self) -> None:
        """Time in which the run is suspended is not a stall."""
        self._watch.hear(b"")

    def look(self) -> None:
        """Set `reason` if the run is to be ended. Call it several times a second while a program runs."""
        self._follow()
        self._note_refusal()
        self._note_a_lost_folder()
        self._ask_if_enough(b"")
        if not self.reason and self._probing.is_run_over():
            self.reason = "enough"
        if self.recorder:
            self.recorder.beat()
        if not self.reason and (alarm := self._watch.look()):
            self._act_on(alarm)

    def _note_a_lost_folder(self) -> None:
        if not self._watch.ranks.is_intact:
            self.note_lost_storage(f"{os.path.dirname(self._probing.options.private)} was emptied or is full")

    def _act_on(self, alarm: Alarm) -> None:
        if alarm.reason == "stalled":
            self._watch.save_stacks("stalled")
            if self._restarts and self._restarts.end_a_stall():
                self._note(alarm.told)
                self._watch.hear(b"")
                return
            if self.recorder and self._options.store:
                ask_the_other_nodes(self._options.store, self.recorder.id)
        self.reason, self._nan_step = alarm.reason, alarm.step
        self.tell(f"{alarm.told}; stopping the run")

    def _note(self, line: str) -> None:
        messages.note(f"repro: {line}")
        self.keep(os.fsencode(f"repro: {line}\n"))

    def note_lost_storage(self, reason: str) -> None:
        """Say once what is off for lack of a temporary folder, and mark the record as incomplete."""
        if not self._gap:
            options = {"--stall-timeout": self._options.stall_timeout, "--max-restarts": self._options.restarter}
            off = ", ".join([*(name for name in options if options[name]), "the stacks"])
            self._gap = f"{reason}, so {off} and the watch over later launches may be off"
            messages.warn(f"{self._gap}; the run goes on")

    def tell_that_it_goes_on(self) -> None:
        recorded = f", recorded as {self.recorder.id}" if self.recorder and self.recorder.folder else ""
        messages.note(f"repro: the script has ended, and its launches go on in the background{recorded}")

    def tell(self, error: str) -> None:
        messages.error(error)
        self.keep(os.fsencode(f"repro: error: {error}\n"))

    def _follow(self, is_last: bool = False) -> None:
        with self._follow_lock:
            for follower in self._followers.values():
                follower.copy_to(self.keep, is_last)


def _tell_the_findings(folder: Path) -> None:
    from repro.report.findings import findings_of

    with suppress(ReproError, OSError):
        for line in (line for finding in findings_of(Run([Record(str(folder))])) for line in finding.lines()):
            messages.note(messages.printable(f"repro: {line}"))
