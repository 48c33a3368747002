"""`--max-restarts`: starting a launch again from its last complete checkpoint, after a stall or a killed worker."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from repro.compat.files import walk
from repro.diagnose.crashes import signal_of
from repro.diagnose.failure import Failure, first_error
from repro.launch.job import Job, job_of
from repro.launch.paths import outputs
from repro.launch.trainers.family import Resuming
from repro.probe.saves import LOGS, STATE_ENDINGS
from repro.record.checkpoints import Checkpoint, attempted_checkpoints, checkpoints_of
from repro.record.model import Run
from repro.run.observer import RunOptions
from repro.run.restart.restarting import Failed, Restart
from repro.run.restart.resume_args import filled, way_of, with_resuming

# A crash of native code, such as SIGSEGV, would come again.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
_UNKNOWN_TRAINER = "repro does not know how it resumes; give --resume-args, which is '' for one that does so by itself"
_MOST_SEARCHED, _LARGE_BYTES = 500_000, 1 << 20
# A file's time comes from a coarser clock.
_CLOCK_SECONDS = 0.02


def with_restarts(
    options: RunOptions, most: int, arguments: Sequence[str] | None, environ: Mapping[str, str]
) -> RunOptions:
    probe = options.probe._replace(
        notes_saves=True, level="light" if options.probe.level == "off" else options.probe.level
    )
    return replace(options, restarter=_Restarter(most, arguments, environ), probe=probe)


class _Restarter:
    def __init__(self, most: int, arguments: Sequence[str] | None, environ: Mapping[str, str]) -> None:
        self._left, self._arguments, self._environ = most, arguments, environ

    def __call__(self, failed: Failed) -> Restart | str:
        job = job_of(failed.launch, self._environ)
        if not self._left:
            return "it has had its --max-restarts"
        if failed.status is not None and not _was_killed(failed):
            return "its error would come again"
        if (job.nodes or 1) > 1:
            return "it has several nodes, which only the scheduler can start again together"
        restart = self._restart(failed)
        self._left -= isinstance(restart, Restart)
        return restart

    def _restart(self, failed: Failed) -> Restart | str:
        attempted = [one for one in attempted_checkpoints(failed.record) if one.launch == failed.number]
        whole = [one for one in checkpoints_of(failed.record) if one.launch == failed.number]
        if checkpoint := next((one for one in reversed(whole) if one.is_on_disk()), None):
            later = [one for one in attempted if one.save.opened > checkpoint.save.opened]
            torn = [one for one in later if one.shapes & checkpoint.shapes and any(map(os.path.exists, one.files))]
            if torn and not self._is_told_which(checkpoint, torn):
                return f"its last save, in {torn[-1].folder}, is not whole, and it might resume from that by itself"
            return self._from(checkpoint, failed)
        if whole or any(one.save.states for one in attempted):
            return "none of its checkpoints is whole, and from the start it might overwrite them"
        job = job_of(failed.launch, self._environ)
        if not (job.is_recognised or self._arguments is not None or way_of(failed.record, failed.number, None).library):
            return _UNKNOWN_TRAINER
        if unseen := _unseen_checkpoint(job, failed):
            return f"the probe did not see it save, and from the start it might overwrite {unseen}"
        return Restart(failed.launch, 0, "", "from the start")

    def _is_told_which(self, checkpoint: Checkpoint, torn: Sequence[Checkpoint]) -> bool:
        if self._arguments is None:
            return True
        words = " ".join(self._arguments)
        names_the_folder = "{folder}" in words or checkpoint.places()[0] == checkpoint.folder
        if names_the_folder and any(one.folder == checkpoint.folder for one in torn):
            return "{step}" in words
        return any(name in words for name in ("{checkpoint}", "{folder}", "{step}"))

    def _from(self, checkpoint: Checkpoint, failed: Failed) -> Restart | str:
        job, place = job_of(failed.launch, self._environ), checkpoint.places()[0]
        way = way_of(failed.record, failed.number, self._arguments)
        values = {"checkpoint": place, "folder": checkpoint.folder, "step": str(checkpoint.step)}
        if way.arguments is not None:
            resuming: Resuming | None = Resuming(tuple(filled(word, values) for word in way.arguments))
        else:
            resuming = job.family.resuming(job, place) if job.is_recognised else None
        # Started as it was, it might begin anew and overwrite its checkpoints.
        if resuming is None or job.command.body:
            return _UNKNOWN_TRAINER
        launch = with_resuming(failed.launch, self._environ, resuming)
        # A script may parse the flag and drop it, so a library's trainer that gets no checkpoint is handed this one.
        is_handed = self._arguments is None and str(failed.number) in failed.record.probe.trainers
        return Restart(launch, checkpoint.step, place if is_handed else "", f"from {place}")


def _was_killed(failed: Failed) -> bool:
    error = first_error(Run([failed.record]), failed.log_offset) or Failure("", "", None, None, [])
    return signal_of(error, failed.status) in _FROM_OUTSIDE


def _unseen_checkpoint(job: Job, failed: Failed) -> str | None:
    """Search where the launch writes for a state that native code or another program has saved."""
    if not failed.record.probe.processes:
        return "what it has saved"
    began = failed.record.launches[failed.number - 1]["started"] - _CLOCK_SECONDS
    folders = dict.fromkeys([*(job.resolve(one.value) for one in outputs(job)), job.cwd])
    entries = (entry for folder in folders for entry in walk(folder))
    for path, status in islice(entries, _MOST_SEARCHED):
        is_a_state = path.endswith(STATE_ENDINGS) or (status.st_size > _LARGE_BYTES and not re.search(LOGS, path))
        if is_a_state and status.st_mtime > began and "/.repro/" not in path and "/__pycache__/" not in path:
            return path
    return "a checkpoint among its many files" if next(entries, None) else None
