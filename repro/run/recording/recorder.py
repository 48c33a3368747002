"""Writing one node's record. A failure to write warns once, and never ends the run."""

from __future__ import annotations

import copy
import json
import os
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro import __version__, messages
from repro.errors import ReproError
from repro.launch.configs.snapshot import Snapshots, limits_passed, without_plain_digests
from repro.launch.job import Job, job_of
from repro.masking.secrets import (
    MASK,
    is_secret,
    mask_argv,
    mask_known,
    mask_text,
    mask_tokens,
    secret_values,
    setting_secrets,
)
from repro.plan import Launch, Plan, Step
from repro.plan.masking import rewrite_texts
from repro.probe.options import Options
from repro.provenance.found_secrets import FoundSecrets
from repro.provenance.survey import MOST_SURVEYS, Survey
from repro.record.decoding import decoded
from repro.record.files import write_text
from repro.record.model import FORMAT, HEARTBEAT_SECONDS, Record
from repro.record.probe_output import collect, events_in, printed_lines, seen_so_far
from repro.record.probe_report import ProbeReport
from repro.record.processes import process_start, process_table
from repro.record.store import RESERVED, Store, new_id
from repro.run.recording.log_file import LogFile
from repro.run.recording.place import place_in_job

if TYPE_CHECKING:
    from repro.metrics.logs.splitting import Printed
    from repro.provenance.snapshot_taking import SnapshotTaker
    from repro.record.secret_digests import Key

# A script may start Python thousands of times.
MOST_LAUNCHES, _MOST_DISKS = 1000, 5
# How long the end of a run waits for its inputs to be read; and of one that is being stopped.
_SURVEY_SECONDS, _HURRIED_SECONDS = 600, 5


def amend(record: Record, fields: Mapping[str, Any]) -> None:
    """Where the record may not be written, only this reader learns of it."""
    record.summary |= fields
    path = Path(f"{record.folder}/run.json")
    with suppress(OSError):
        write_text(path, json.dumps(record.summary, indent=1) + "\n", path.stat().st_mode & 0o777, is_essential=True)


def _attempts_in(timings: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [attempt for launch in timings for attempt in (launch, *launch.get("restarts", ()))]


def _with_texts_masked(document: Any, secrets: Collection[str], in_names: Collection[str] = ()) -> Any:
    """Mask the `secrets` in each text of a JSON document, and those `in_names` in its keys."""
    if isinstance(document, Mapping):
        return {
            mask_known(str(name), in_names): _with_texts_masked(one, secrets, in_names)
            for name, one in document.items()
        }
    if isinstance(document, list | tuple):
        return [_with_texts_masked(one, secrets, in_names) for one in document]
    return mask_known(document, secrets) if isinstance(document, str) else document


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
        self._found = FoundSecrets()
        # Kept, since a secret in them may become known only later.
        self._documents: dict[str, Mapping[str, Any]] = {}
        self._survey = Survey(
            store, self._plan.workdir, self.new_taker, self._tolerating, self._save_survey, self._found
        )
        self._probe: dict[str, Any] = {}
        self._limits_told: set[str] = set()
        self._beat = time.monotonic()
        self._has_warned = False
        # By a signal, after which time is short.
        self.is_interrupted = False
        self._saved: tuple[int, int] | None = None
        self._snapshot_saved: object = None

    def start(self, command: Sequence[str], details: Mapping[str, Any], is_for_restarts: bool = False) -> None:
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
        if self._store.hold:
            self._summary["held_by"] = self._store.hold
        lost = "no record, so --max-restarts is off" if is_for_restarts else "no record"
        with self._tolerating(f"the run goes on with {lost}; REPRO_HOME names another store"):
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
        launch = without_plain_digests(self._snapshots.added_to(launch, job))
        self._tell_of_limits(job, launch)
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

    def _tell_of_limits(self, job: Job, launch: Launch) -> None:
        if passed := [told for told in limits_passed(job, launch) if told not in self._limits_told]:
            self._limits_told.update(passed)
            messages.warn(f"{messages.some(passed, 3)}; the launch goes on, without checks and a diff of those keys")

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
        self._note_the_cut()
        timings = self._stored_timings()
        record, timing = Record(str(self.folder)), timings[min(number, len(timings)) - 1]
        attempt = [timing, *timing.get("restarts", ())][-1]
        record.probe = decoded(ProbeReport, seen_so_far(probe, (), str)[0])
        record.launches = [{**one, "status": int(one is timing)} for one in timings]
        return record, attempt["log_offset"]

    def _stored_timings(self) -> list[dict[str, Any]]:
        """Return them with offsets in log.txt, which after a cut are not the counts of bytes that came before."""
        timings = copy.deepcopy(self._timings)
        for attempt in _attempts_in(timings):
            attempt["log_offset"] = self.log.offset_of(attempt["log_offset"]) if self.log else 0
        return timings

    @property
    def has_steps(self) -> bool:
        return bool(self._probe.get("streams"))

    @property
    def has_a_nan(self) -> bool:
        return self._summary.get("nan_step") is not None

    def add_document(self, name: str, document: Mapping[str, Any]) -> None:
        """Store a document of what the trainer said or did, such as its stacks."""
        self._documents[name] = document
        if self.folder:
            with self._tolerating():
                self._write_json(self.folder / name, _with_texts_masked(document, self._all_secrets()))

    def last_written(self) -> list[str]:
        with suppress(ReproError):
            return list(Record(str(self.folder)).probe.written)[-_MOST_DISKS:]
        return []

    def new_taker(self, root: str) -> SnapshotTaker:
        from repro.provenance.snapshot_taking import SnapshotTaker
        from repro.record import objects

        stored = objects.own_folder(self._store.home)
        written = self.folder / objects.FOLDER if self.folder and self._store.reserved else stored
        if written is stored:
            self._store.made(objects.FOLDER)
        return SnapshotTaker(root, objects.Objects(stored, written, self._modes), self._secrets, self._found)

    def add_snapshot(self, taker: SnapshotTaker) -> None:
        with self._tolerating():
            if self.folder:
                self._write(self.folder / "snapshot.json", self._masked_json(taker.document()))
            if taker.write_error:
                raise taker.write_error

    def beat(self) -> None:
        """Other hosts tell by this that the run is alive."""
        if self.log:
            self.log.hide(self._all_secrets())
            self.log.beat()
            self._note_the_cut()
        if self.folder and time.monotonic() - self._beat > HEARTBEAT_SECONDS:
            self._beat = time.monotonic()
            with suppress(OSError):
                os.utime(self.folder / "run.json")

    def _note_the_cut(self) -> None:
        cut = self.log.cut if self.log else None
        if not cut or cut._asdict() == self._summary.get("log_cut"):
            return
        why = "the middle of its log is left out, to keep the log within its share of the disk"
        self._summary["log_cut"] = cut._asdict()
        self._summary.setdefault("incomplete", why)
        if not self._has_warned:
            self._has_warned = True
            messages.warn(f"the record is incomplete: {why}; the job's own output is whole")
        self._save_summary()

    def finish(
        self,
        status: str,
        exit_status: int,
        details: Mapping[str, Any],
        probe: Options | None = None,
        folds_the_log: bool = True,
    ) -> None:
        ending = {"status": status, "exit_status": exit_status, "ended": time.time(), "is_closing": True}
        self._summary |= ending | dict(details)
        self._save_summary()
        if not self.folder:
            return
        is_probed = probe and probe.level != "off"
        if probe and is_probed:
            self._learn_secrets(probe)
        if not self._launches and self._plan.workdir:
            self._found.search(self._plan.workdir)
        # Now, in case we are killed while the inputs are read; and again with the secrets that those add.
        self._end_the_log()
        timings = self._stored_timings()
        printed: Printed = {}
        with self._tolerating():
            self._write_json(self.folder / "launches.json", {"launches": timings})
        with self._tolerating():
            if probe and is_probed:
                printed = self._save_probe(self.folder, probe)
        with self._tolerating():
            if not self._survey.finish(_HURRIED_SECONDS if self.is_interrupted else _SURVEY_SECONDS):
                self._summary["incomplete"] = "the run ended before its inputs had been read"
            self._save_survey()
        self._end_the_log()
        if self.log:
            self.log.close()
        for name, document in list(self._documents.items()):
            self.add_document(name, document)
        with self._tolerating():
            self._write_probe(self.folder)
        with self._tolerating():
            self._save_results(self.folder, printed, timings, folds_the_log)
        if self._summary.get("nan_step") is None:
            self._summary["nan_step"] = details.get("stopped_on_nan")
        del self._summary["is_closing"]
        self._save_summary()

    def _end_the_log(self) -> None:
        if self.log:
            self.log.hide(self._all_secrets())
            self.log.end()
            self._note_the_cut()

    def _learn_secrets(self, probe: Options) -> None:
        """Learn those that the trainer's parser held, and those of the private files that it opened."""
        for event in events_in(probe.private, "parser"):
            values = {str(name): str(value) for name, value in (event.get("values") or {}).items()}
            self._found.add_from_settings(setting_secrets(values))
        for event in events_in(probe.folder, "events"):
            if event.get("event") == "read":
                self._found.read(event["path"])

    def _save_probe(self, folder: Path, probe: Options) -> Printed:
        from repro.metrics.logs.splitting import Owner

        lines = printed_lines(probe.folder)
        self._probe, read = collect(probe, tuple(self._unmistakable()), self._real)
        self._survey.add_python(list(events_in(probe.private, "packages")))
        self._survey.add_observed(read, self._probe["has_too_many_files"], self._real)
        self._write_probe(folder)
        return {Owner(*owner): keys for owner, keys in lines.items()}

    def _write_probe(self, folder: Path) -> None:
        if self._probe:
            secrets = self._unmistakable() - self._secrets
            shown = _with_texts_masked(self._probe, secrets, secrets)
            # Like the log, an error is only read by people.
            shown["errors"] = _with_texts_masked(shown["errors"], self._all_secrets())
            self._write_json(folder / "probe.json", shown)

    def _save_results(self, folder: Path, printed: Printed, timings: list[dict[str, Any]], folds: bool) -> None:
        from repro.metrics.logs.folding import fold_log
        from repro.metrics.results import save_results
        from repro.metrics.series import INDEX

        record = Record(str(folder))
        self._summary |= save_results(
            record, self._jobs, printed, self._modes[1], self.is_interrupted, self._tolerating
        )
        # A bar may show metrics, so it stays until they are stored.
        if not (folds and record.has(INDEX) and record.has("log.txt")):
            return
        attempts, cut = _attempts_in(timings), record.log_cut
        marks = {attempt["log_offset"] for attempt in attempts} | {cut.offset if cut else 0}
        if moved := fold_log(record, marks):
            if cut:
                self._summary["log_cut"] = cut._replace(offset=moved[cut.offset])._asdict()
            for attempt in attempts:
                attempt["log_offset"] = moved[attempt["log_offset"]]
            self._write_json(folder / "launches.json", {"launches": timings})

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
        state = len(self._launches) + len(self._plan.steps), len(self._unmistakable())
        if not self.folder or state == self._saved:
            return
        self._saved = state
        from repro.plan.json_form import to_document
        from repro.record.secret_digests import digests_of, stored_environment, with_stored_variables

        key = self._key()
        with self._tolerating():
            steps = tuple(rewrite_texts(step, self._real) for step in self._plan.steps)
            real = replace(self._plan, steps=steps, secrets=tuple(self._unmistakable()))
            shown = stored_environment(self._environ, real.secrets)
            self._write_json(self.folder / "environment.json", shown)
            self._write_json(self.folder / "digests.json", digests_of(real, self._environ, key).as_document())
            plan = to_document(with_stored_variables(real), shown)
            for name in ("status_lines", "closing_lines", "warnings", "blockers"):
                plan[name] = list(map(self._masked, plan[name]))
            self._write_json(self.folder / "plan.json", {**plan, "secret_words": self._secret_words()})

    def _key(self) -> Key | None:
        from repro.record.secret_digests import Key

        with self._tolerating():
            return Key.read(self._store.keys) or Key.made(self._store.made("keys"))
        return None

    def _save_survey(self) -> None:
        self._save_plan()
        survey = self._survey
        if survey.snapshot and survey.snapshot.version != self._snapshot_saved:
            self._snapshot_saved = survey.snapshot.version
            self.add_snapshot(survey.snapshot)
        if not (self.folder and survey.provenance):
            return
        from repro.provenance.code import masked_diff
        from repro.record.keyed_files import with_keyed_digests

        provenance = with_keyed_digests(survey.provenance, survey.public_digest, self._key())
        self._write(self.folder / "provenance.json", self._masked_json(provenance))
        if survey.diff:
            root = provenance["code"]["root"]
            diff = masked_diff(survey.diff, self._unmistakable(), lambda name: self._found.is_private(f"{root}/{name}"))
            self._write(self.folder / "code.diff", diff)

    def _all_secrets(self) -> set[str]:
        return self._secrets | self._found.values

    def _unmistakable(self) -> set[str]:
        """Return the secrets that are masked also in what a replay or a restore needs."""
        return self._secrets | self._found.unmistakable

    def _masked_json(self, document: object) -> str:
        text = json.dumps(document, indent=1)
        for secret in self._unmistakable():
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
            left = secret_values(words, {}) | (self._unmistakable() - sources.keys())
            changed = ((index, word) for index, word in enumerate(words) if word != launch.argv[index])
            every.append({str(index): word for index, word in changed if not any(one in word for one in left)})
        return every

    def _masked(self, text: str) -> str:
        return mask_text(text, self._unmistakable())

    def _write_json(self, path: Path, document: Mapping[str, Any]) -> None:
        self._write(path, json.dumps(document, indent=1) + "\n")

    def _write(self, path: Path, text: str) -> None:
        write_text(path, mask_tokens(text), self._modes[1], is_essential=path.name == "run.json")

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
