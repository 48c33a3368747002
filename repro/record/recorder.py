"""Writing one node's record. A failure to write warns once, and never ends the run."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro import __version__, messages
from repro.errors import ReproError
from repro.launch.configs.snapshot import Snapshots
from repro.launch.job import Job, job_of
from repro.plan import Launch, Plan, Step
from repro.plan.masking import rewrite_texts
from repro.plan.secrets import MASK, is_secret, mask_argv, mask_known, mask_text, mask_tokens, secret_values
from repro.probe.options import Options
from repro.record.files import write_text
from repro.record.log_file import LogFile
from repro.record.model import FORMAT, HEARTBEAT_SECONDS, Record
from repro.record.place import place_in_job
from repro.record.probe_output import collect, printed_lines, seen_so_far
from repro.record.processes import process_start, process_table
from repro.record.store import RESERVED, Store
from repro.record.survey import MOST_SURVEYS, Survey

if TYPE_CHECKING:
    from repro.record.snapshot_taking import SnapshotTaker
    from repro.record.splitting import Printed

# A script may start Python thousands of times.
MOST_LAUNCHES, _MOST_DISKS = 1000, 5
# How long the end of a run waits for its inputs to be read; and of one that is being stopped.
_SURVEY_SECONDS, _HURRIED_SECONDS = 600, 5


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def amend(record: Record, fields: Mapping[str, Any]) -> None:
    """Where the record may not be written, only this reader learns of it."""
    record.summary |= fields
    path = Path(f"{record.folder}/run.json")
    with suppress(OSError):
        write_text(path, json.dumps(record.summary, indent=1) + "\n", path.stat().st_mode & 0o777)


class Recorder:
    def __init__(
        self,
        store: Store,
        plan: Plan,
        environ: Mapping[str, str],
        secrets: set[str],
        shared: bool,
        real: Callable[[str], str] = lambda text: text,
    ) -> None:
        """`secrets` grows as the run goes on. With `shared`, the umask decides who may read the record.

        `real` gives a text with real paths, where the run takes place in a mirror.
        """
        self._store, self._environ, self._secrets, self._real = store, environ, secrets, real
        self._plan = replace(plan, workdir=real(plan.workdir))
        self._modes = (0o777, 0o666) if shared else (0o700, 0o600)
        self.id = store.reserved.name if store.reserved else new_id()
        self.folder: Path | None = None
        self.log: LogFile | None = None
        self._summary: dict[str, Any] = {}
        self._command: Sequence[str] = ()
        self._launches: list[Launch] = []
        self._jobs: list[Job] = []
        self._timings: list[dict[str, Any]] = []
        self._snapshots = Snapshots()
        self._survey = Survey(store, self._plan.workdir, self.new_taker, self._tolerating, self._save_survey)
        self._beat = time.monotonic()
        self._has_warned = False
        # By a signal, after which time is short.
        self.is_interrupted = False
        self._saved: tuple[int, int] | None = None
        self._files_saved = -1

    def start(self, command: Sequence[str], details: Mapping[str, Any]) -> None:
        self._command = command
        self._summary = {
            "format": FORMAT,
            "id": self.id,
            "repro": __version__,
            "target": self._plan.target,
            "workdir": self._plan.workdir,
            "store": os.path.realpath(self._store.home),
            "host": socket.gethostname(),
            "process": {"pid": os.getpid(), "start": process_start(os.getpid()), "table": process_table()},
            "status": "running",
            "started": time.time(),
            **dict.fromkeys(("ended", "exit_status", "job", "last_step", "last_loss")),
            "node_rank": 0,
            **details,
        }
        with self._tolerating("the run goes on with no record; REPRO_HOME names another store"):
            self.folder = self._first_written()
            self.log = LogFile(self.folder, self._modes[1], self._warn)

    def _first_written(self) -> Path:
        if folder := self._store.reserved:
            self._write_json(folder / "run.json", self._shown_summary())
            (folder / RESERVED).unlink()
            return folder
        draft = self._store.made("runs") / f".{self.id}"
        draft.mkdir(self._modes[0])
        try:
            self._write_json(draft / "run.json", self._shown_summary())
        finally:
            # Even an empty folder keeps `last` from meaning the run before.
            folder = draft.rename(self._store.runs / self.id)
        return folder

    def add_step(self, step: Step) -> None:
        """For a plan that becomes known as the run goes."""
        if len(self._plan.steps) < 2 * MOST_LAUNCHES:
            self._plan = replace(self._plan, steps=(*self._plan.steps, step))

    def add_launch(self, launch: Launch, job: Job, replacing: Launch) -> None:
        """`replacing` is the plan's own step, of which `launch` is the form that really starts."""
        if len(self._launches) >= MOST_LAUNCHES:
            self._survey.gaps.add(f"launches after the first {MOST_LAUNCHES:,}")
        if not self.folder or len(self._launches) >= MOST_LAUNCHES:
            return
        # Now, since the trainer or the script may change them next.
        launch = self._snapshots.added_to(launch, job)
        steps = tuple(launch if step is replacing else step for step in self._plan.steps)
        is_planned = any(step is replacing for step in self._plan.steps)
        self._plan = replace(self._plan, steps=steps if is_planned else (*steps, launch))
        self._launches.append(launch)
        if not self._summary["job"]:
            self._summary |= place_in_job(job)
            self._save_summary()
        self._timings.append({"started": time.time(), "log_offset": self.log.size if self.log else 0, "status": None})
        real = rewrite_texts(launch, self._real)
        self._jobs += [job] * (len(self._jobs) < MOST_SURVEYS)
        self._survey.add_launch(job if real == launch else job_of(real, self._environ), real)

    def end_launch(self, number: int, status: int | None, ended: float | None) -> None:
        """`number` counts from 1."""
        for timing in self._timings[number - 1 : number]:
            timing |= {"status": status, "ended": ended}

    def add_restart(self, number: int, facts: Mapping[str, Any]) -> None:
        self._summary["restarts"] = self._summary.get("restarts", 0) + 1
        for timing in self._timings[number - 1 : number]:
            timing.setdefault("restarts", []).append({**facts, "log_offset": self.log.size if self.log else 0})
        self._save_summary()

    def so_far(self, probe: Options, number: int) -> tuple[Record, int]:
        """The record with what the probe has seen, and where that launch's last attempt began in the log."""
        self._save_plan()
        record, timing = Record(str(self.folder)), self._timings[min(number, len(self._timings)) - 1]
        attempt = [timing, *timing.get("restarts", ())][-1]
        record.probe = seen_so_far(probe, (), str)[0]
        record.launches = [{**one, "status": int(one is timing)} for one in self._timings]
        return record, attempt["log_offset"]

    @property
    def has_a_nan(self) -> bool:
        return self._summary.get("nan_step") is not None

    def add_document(self, name: str, document: Mapping[str, Any]) -> None:
        if self.folder:
            with self._tolerating():
                self._write(self.folder / name, self._masked_json(document))

    def last_written(self) -> list[str]:
        with suppress(ReproError):
            return list(Record(str(self.folder)).probe.get("written", ()))[-_MOST_DISKS:]
        return []

    def new_taker(self, root: str) -> SnapshotTaker:
        from repro.record import objects
        from repro.record.snapshot_taking import SnapshotTaker

        stored = objects.own_folder(self._store.home)
        written = self.folder / objects.FOLDER if self.folder and self._store.reserved else stored
        if written is stored:
            self._store.made(objects.FOLDER)
        return SnapshotTaker(root, objects.Objects(stored, written, self._modes), self._secrets)

    def add_snapshot(self, taker: SnapshotTaker) -> None:
        with self._tolerating():
            self.add_document("snapshot.json", taker.document())

    def beat(self) -> None:
        """Other hosts tell by this that the run is alive."""
        if self.log:
            self.log.blank_tokens()
        if self.folder and time.monotonic() - self._beat > HEARTBEAT_SECONDS:
            self._beat = time.monotonic()
            with suppress(OSError):
                os.utime(self.folder / "run.json")

    def finish(
        self,
        status: str,
        exit_status: int,
        details: Mapping[str, Any],
        probe: Options | None = None,
        folds_the_log: bool = True,
    ) -> None:
        self._summary |= {"status": status, "exit_status": exit_status, "ended": time.time(), **details}
        self._save_summary()
        if self.log:
            self.log.close()
        if not self.folder:
            return
        printed: Printed = {}
        with self._tolerating():
            self._write_json(self.folder / "launches.json", {"launches": self._timings})
            if probe and probe.level != "off":
                printed = self._save_probe(self.folder, probe)
        with self._tolerating():
            if not self._survey.finish(_HURRIED_SECONDS if self.is_interrupted else _SURVEY_SECONDS):
                self._summary["incomplete"] = "the run ended before its inputs had been read"
            self._save_survey()
        with self._tolerating():
            from repro.record.results import save_results

            how = self._modes[1], self.is_interrupted, folds_the_log
            self._summary |= save_results(Record(str(self.folder)), self._jobs, printed, *how)
        if self._summary.get("nan_step") is None:
            self._summary["nan_step"] = details.get("stopped_on_nan")
        self._save_summary()

    def _save_probe(self, folder: Path, probe: Options) -> Printed:
        from repro.record.splitting import Owner

        lines = printed_lines(probe.folder)
        document, read = collect(probe, tuple(self._secrets), self._real)
        self._write_json(folder / "probe.json", document)
        self._survey.add_observed(read, document["has_too_many_files"], self._real)
        return {Owner(*owner): keys for owner, keys in lines.items()}

    def _shown_summary(self) -> dict[str, Any]:
        labels: dict[str, Any] = {
            name: json.loads(self._masked_json(self._summary[name]))
            for name in ("name", "tags")
            if name in self._summary
        }
        return {**self._summary, **labels, "command": [self._masked(word) for word in mask_argv(self._command)]}

    def _save_summary(self) -> None:
        if self.folder:
            with self._tolerating():
                self._write_json(self.folder / "run.json", self._shown_summary())

    def _save_plan(self) -> None:
        """Again after a new launch, and after a secret has become known."""
        state = len(self._launches) + len(self._plan.steps), len(self._secrets)
        if not self.folder or state == self._saved:
            return
        self._saved = state
        from repro.plan.json_form import to_document
        from repro.record.digests import Key, digests_of, stored_environment, with_stored_variables

        key = None
        with self._tolerating():
            key = Key.read(self._store.keys) or Key.made(self._store.made("keys"))
        with self._tolerating():
            steps = tuple(rewrite_texts(step, self._real) for step in self._plan.steps)
            real = replace(self._plan, steps=steps, secrets=tuple(self._secrets))
            shown = stored_environment(self._environ, real.secrets)
            self._write_json(self.folder / "environment.json", shown)
            self._write_json(self.folder / "digests.json", digests_of(real, self._environ, key).as_document())
            plan = to_document(with_stored_variables(real), shown)
            for name in ("status_lines", "closing_lines", "warnings", "blockers"):
                plan[name] = list(map(self._masked, plan[name]))
            self._write_json(self.folder / "plan.json", {**plan, "secret_words": self._secret_words()})

    def _save_survey(self) -> None:
        self._save_plan()
        survey = self._survey
        if survey.snapshot and len(survey.snapshot.files) != self._files_saved:
            self._files_saved = len(survey.snapshot.files)
            self.add_snapshot(survey.snapshot)
        if self.folder and survey.provenance:
            self._write(self.folder / "provenance.json", self._masked_json(survey.provenance))
            if survey.diff:
                self._write(self.folder / "code.diff", mask_known(survey.diff, tuple(self._secrets)))

    def _masked_json(self, document: object) -> str:
        text = json.dumps(document, indent=1)
        for secret in tuple(self._secrets):
            text = text.replace(json.dumps(secret)[1:-1], MASK) if len(secret) > 7 and not secret.isdigit() else text
        return text

    def _secret_words(self) -> list[dict[str, str]]:
        """For each launch, the words that a replay can fill in again from a variable."""
        every: list[dict[str, str]] = []
        for launch in self._plan.launches:
            environ = job_of(launch, self._environ).environ
            sources = {value: name for name, value in environ.items() if is_secret(name, value) and len(value) > 4}
            words = list(launch.argv)
            if not sources:
                every.append({})
                continue
            for value, name in sources.items():
                words = [word.replace(value, f"${{{name}}}") for word in words]
            left = secret_values(words, {}) | (self._secrets.copy() - sources.keys())
            changed = ((index, word) for index, word in enumerate(words) if word != launch.argv[index])
            every.append({str(index): word for index, word in changed if not any(one in word for one in left)})
        return every

    def _masked(self, text: str) -> str:
        return mask_text(text, tuple(self._secrets))

    def _write_json(self, path: Path, document: Mapping[str, Any]) -> None:
        self._write(path, json.dumps(document, indent=1) + "\n")

    def _write(self, path: Path, text: str) -> None:
        write_text(path, mask_tokens(text), self._modes[1])

    @contextmanager
    def _tolerating(self, consequence: str = "the run goes on, and its record is incomplete") -> Iterator[None]:
        try:
            yield
        except (OSError, ReproError) as error:
            self._warn(error, consequence)

    def _warn(self, error: Exception, consequence: str = "the run goes on, and its record is incomplete") -> None:
        self._summary.setdefault("incomplete", getattr(error, "strerror", None) or str(error))
        if not self._has_warned:
            self._has_warned = True
            messages.warn(
                f"cannot write to {self._store.runs}: {getattr(error, 'strerror', None) or error}; {consequence}"
            )
