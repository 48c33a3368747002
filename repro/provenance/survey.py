"""Reading a run's code, packages and inputs beside its launches, so that none of it delays them."""

from __future__ import annotations

import importlib
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro.compat.paths import is_under
from repro.launch.job import Job
from repro.launch.paths import inputs, outputs
from repro.launch.roles import Role
from repro.masking.secret_names import is_private_file
from repro.masking.secrets import is_harmless
from repro.masking.value_shapes import has_random_part, is_like_a_password
from repro.plan import EnvChange, Launch
from repro.provenance.found_secrets import FoundSecrets
from repro.record.probe_output import Event
from repro.record.store import Store

if TYPE_CHECKING:
    from repro.provenance.snapshot_taking import SnapshotTaker

MOST_SURVEYS = 16
# A file's time comes from a coarser clock, and on a shared disk from another.
_CLOCK_SECONDS = 0.5
_NEEDED_AT_THE_END = ("repro.provenance.observed", "repro.metrics.results", "repro.metrics.tensorboard")


class Survey:
    def __init__(
        self,
        store: Store,
        workdir: str,
        new_taker: Callable[[str], SnapshotTaker],
        tolerating: Callable[[], AbstractContextManager[None]],
        save: Callable[[], None],
        found: FoundSecrets,
    ) -> None:
        """`save` is called after each part."""
        self._store, self._workdir = store, os.path.realpath(workdir)
        self._new_taker, self._tolerating, self._save = new_taker, tolerating, save
        self._found = found
        self.provenance: dict[str, Any] = {}
        self.diff = ""
        self.snapshot: SnapshotTaker | None = None
        self.gaps: set[str] = set()
        self._surveyed: list[Job] = []
        self._unsurveyed: list[tuple[Job, Launch]] = []
        self._began, self._launches = 0.0, 0
        self._last: threading.Thread | None = None

    def _later(self, work: Callable[[], None], saves: bool = True) -> None:
        earlier = self._last

        def in_turn() -> None:
            if earlier:
                earlier.join()
            with self._tolerating():
                work()
                if self.snapshot:
                    self.snapshot.mask_again()
            with self._tolerating():
                if saves:
                    self._save()

        self._last = threading.Thread(target=in_turn, daemon=True)
        self._last.start()

    def add_launch(self, job: Job, launch: Launch) -> None:
        """Both with real paths."""
        self._began = began = time.time() + _CLOCK_SECONDS
        self._launches += 1
        jobs, number = self._surveyed, self._launches
        if number > 1:
            self._later(lambda: self._add_changes(number, began), saves=False)
        if len(jobs) >= MOST_SURVEYS and not (job.looks_like_training and not jobs[-1].looks_like_training):
            self._unsurveyed.append((job, launch))
            return
        jobs.append(job)
        self._later(lambda: self._add_to_the_snapshot(job, launch, began))
        self._later(lambda: self._add_provenance(job, launch, number))

    def _add_changes(self, number: int, began: float) -> None:
        if self.snapshot:
            self.snapshot.add_changes(number, began)

    def _add_provenance(self, job: Job, launch: Launch, number: int) -> None:
        from repro.provenance.of_a_launch import survey

        self.provenance, diff = survey(job, launch, self._store, self.provenance, number)
        self.diff = self.diff or diff
        # Now, so that the end of the run does not wait for them.
        for name in _NEEDED_AT_THE_END:
            importlib.import_module(name)

    def _add_to_the_snapshot(self, job: Job, launch: Launch, began: float) -> None:
        from repro.provenance.project_files import root_of

        for setting in job.settings:
            for item in setting.items if is_private_file(setting.value, setting.name) else ():
                self._found.read(os.path.normpath(job.resolve(item)), setting.name)
        for change in launch.env:
            self._found.read(os.path.normpath(job.resolve(change.value)), change.name)
        is_first = not self.snapshot
        taker = self.snapshot = self.snapshot or self._new_taker(root_of(os.path.realpath(job.cwd), self._workdir))
        taker.guessed.update(change.value for change in launch.env if _may_be_a_password(change))
        named = [launch.source, job.source.path, *(config.path for config in job.configs)]
        taker.add_all([path for path in named if path and "-packages/" not in path], began)
        if is_first:
            given = (one for one in inputs(job) if one.role is not Role.CONFIG)
            data = [os.path.realpath(job.resolve(one.path)) for one in given]
            written = [*self._written([job], os.path.realpath), os.path.realpath(self._store.home)]
            taker.add_project(taker.root, began, written, [path for path in data if not is_under(job.cwd, path)])

    def _written(self, jobs: Sequence[Job], real: Callable[[str], str]) -> list[str]:
        places = (job.resolve(one.value) for job in jobs for one in outputs(job) if one.role is not Role.CHECKPOINT)
        return [path for place in places if not is_under(self._workdir, path := real(os.path.normpath(place)))]

    def add_python(self, answers: Sequence[Event]) -> None:
        """These are from inside each Python of a launch whose own was not known. A starter's comes first."""

        def add() -> None:
            from repro.provenance.of_a_launch import python_parts

            if self.provenance and not self.provenance["packages"]:
                self.provenance |= python_parts(answers[-1])

        if answers:
            self._later(add)

    def add_observed(self, read: list[Event], has_too_many: bool, real: Callable[[str], str]) -> None:
        self._later(lambda: self._add_observed(read, has_too_many, real))

    def _add_observed(self, read: list[Event], has_too_many: bool, real: Callable[[str], str]) -> None:
        from repro.provenance.observed import MOST_OBSERVED, observed_inputs

        if not self.provenance:
            return
        named = [entry["path"] for entry in self.provenance["inputs"].values()]
        known = [*named, *self._written(self._surveyed, real), os.path.realpath(self._store.runs)]
        observed = observed_inputs(read, known, self._workdir, self._store.made("fingerprints"), real)
        self.provenance["observed"] = observed
        if has_too_many or len(observed) >= MOST_OBSERVED:
            self.provenance["coverage"]["in_part"].append("the files that the trainer opened, which were too many")
        self._add_used_code([entry["path"] for entry in observed.values() if entry["role"] != "data"])

    def _add_used_code(self, paths: Collection[str]) -> None:
        """What git ignores, and what lies outside the project. Of an editable package that it imports, all."""
        own = str(Path(__file__).resolve().parents[1])
        if not (taker := self.snapshot):
            return
        # A folder that `pip install --target` has filled is pinned with the other packages.
        installed = [
            folder
            for folder in (self.provenance["python"] or {}).get("package_folders", ())
            if not is_under(taker.root, folder)
        ]
        used = [path for path in paths if is_under(path, taker.root) or not is_under(path, own, *installed)]
        taker.add_all(used, self._began)
        for install in self.provenance.get("installs", {}).values():
            folder = install.get("editable")
            if folder and not is_under(folder, taker.root) and any(is_under(path, folder) for path in used):
                taker.add_project(folder, self._began, (), ())

    def public_digest(self, path: str) -> str | None:
        """Return a digest of the file that tells nothing of its secrets, or None if it holds none."""
        from repro.record.keyed_files import PRIVATE

        if self._found.is_private(path):
            return PRIVATE
        return self.snapshot.public_digest(path) if self.snapshot else None

    def finish(self, seconds: float) -> bool:
        """Whether all was read in that time."""
        from repro.provenance.of_a_launch import named_files

        if self._last:
            # A last turn, for the secrets that the run's output has shown.
            self._later(lambda: None)
            self._last.join(seconds)
        known = {entry["path"] for entry in self.provenance.get("inputs", {}).values()}
        if any(path not in known for pair in self._unsurveyed for _, _, path in named_files(*pair)):
            self.gaps.add(f"the inputs of launches after the first {MOST_SURVEYS}")
        if coverage := self.provenance.get("coverage"):
            coverage["gaps"] += sorted(self.gaps)
        return not (self._last and self._last.is_alive())


def _may_be_a_password(change: EnvChange) -> bool:
    """The record withholds such a value, so the script that sets it must not give it away."""
    value = change.value
    return (
        not is_harmless(change.name, value)
        and "/" not in value
        and (has_random_part(value, 8) or is_like_a_password(value))
    )
