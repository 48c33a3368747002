"""`--max-restarts`: starting a launch again from its last complete checkpoint, after a stall or a killed worker."""

from __future__ import annotations

import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace

from repro.diagnose.crashes import signal_of
from repro.launch.job import job_of
from repro.launch.trainers.family import Resuming
from repro.record.checkpoints import Checkpoint, checkpoints_of
from repro.record.failure import Failure, first_error
from repro.record.model import Run
from repro.run.observer import RunOptions
from repro.run.restarting import Failed, Restart
from repro.workflows.resuming import filled, way_of, with_resuming

# A crash of native code, such as SIGSEGV, would come again.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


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
        saved = [one for one in checkpoints_of(failed.record) if one.launch == failed.number]
        checkpoint = next(filter(_is_whole, reversed(saved)), None)
        if saved and not checkpoint:
            return "none of its checkpoints is still whole"
        restart = self._from(checkpoint, failed) if checkpoint else Restart(failed.launch, 0, "", "from the start")
        self._left -= isinstance(restart, Restart)
        return restart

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
            return "repro does not know how it resumes; give --resume-args, which is '' for one that does so by itself"
        launch = with_resuming(failed.launch, self._environ, resuming)
        return Restart(launch, checkpoint.step, place if way.library else "", f"from {place}")


def _was_killed(failed: Failed) -> bool:
    error = first_error(Run([failed.record]), failed.log_offset) or Failure("", "", None, None, [])
    return signal_of(error, failed.status) in _FROM_OUTSIDE


def _is_whole(checkpoint: Checkpoint) -> bool:
    """A later save may have begun to overwrite it."""
    return all(os.path.isfile(path) and os.path.getsize(path) == size for path, size in checkpoint.files.items())
