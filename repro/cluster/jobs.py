"""A submitted job in the run store: noting it, asking after it, following it and cancelling it."""

from __future__ import annotations

import math
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from repro import messages
from repro.cluster import kubernetes, slurm
from repro.cluster.submission import JobState
from repro.errors import ReproError
from repro.masking.secrets import secret_values
from repro.plan import Plan
from repro.provenance.project_files import root_of
from repro.provenance.snapshot_taking import SnapshotTaker
from repro.record.model import UNFINISHED, Record, Run
from repro.record.processes import process_table
from repro.record.store import Store
from repro.run.recording.recorder import Recorder, amend
from repro.settings import load_settings

_SCHEDULERS = {"slurm": slurm, "kubernetes": kubernetes}
MOST_ASKED = 30
_FOLLOW_SECONDS, _MOST_ASKING_SECONDS, _MOST_FAILED_ANSWERS = 0.2, 10, 10


def _scheduler(job: Mapping[str, Any]) -> ModuleType:
    if job.get("name") not in _SCHEDULERS or str(job.get("job", "-")).startswith("-"):
        raise ReproError(f"the record names no job that this repro knows: {job}", 2)
    return _SCHEDULERS[job["name"]]


def new_recorder(store: Store, plan: Plan, command: Sequence[str], environ: Mapping[str, str]) -> Recorder:
    return Recorder(store, plan, {}, secret_values(command, environ), load_settings(store.cwd).share_runs)


def snapshot_for(recorder: Recorder, store: Store, workdir: str) -> SnapshotTaker | None:
    """None where the store cannot be written, of which the record warns."""
    with suppress(OSError):
        taker = recorder.new_taker(root_of(folder := os.path.realpath(workdir), folder))
        taker.add_project(taker.root, math.inf, [os.path.realpath(store.home)], ())
        return taker
    return None


def refresh(runs: Sequence[Run], environ: Mapping[str, str]) -> None:
    """Only the scheduler knows of a job that left no record of its own, or of a node that it killed."""
    open_ones = [run.submission for run in runs if run.submission and run.submission.summary["status"] in UNFINISHED]
    for record in open_ones[-MOST_ASKED:]:
        try:
            _settle(record, _scheduler(record.summary["scheduler"]).state(record.summary["scheduler"], environ))
        except ReproError:
            # This machine may not reach the scheduler, and then the records must do.
            return


def _settle(record: Record, state: JobState) -> None:
    record.summary |= {"status": state.status, **({"log": state.log} if state.log else {})}
    if state.status not in UNFINISHED:
        amend(
            record, {"status": state.status, "exit_status": state.exit_status, "log": state.log, "ended": time.time()}
        )


def follow(job: Mapping[str, str], record: Record | None, environ: Mapping[str, str]) -> int:
    """Print the job's log as it grows, and give its exit status."""
    position, failures, began, asked = 0, 0, time.monotonic(), 0.0
    state = JobState("submitted")
    while True:
        # Less often as the job goes on, to spare the controller.
        if time.monotonic() - asked > min(0.5 + (time.monotonic() - began) / 30, _MOST_ASKING_SECONDS):
            asked = time.monotonic()
            try:
                state, failures = _scheduler(job).state(job, environ), 0
            except ReproError:
                if (failures := failures + 1) >= _MOST_FAILED_ANSWERS:
                    raise
        position = _print_from(state.log, position)
        if state.status not in UNFINISHED:
            break
        time.sleep(_FOLLOW_SECONDS)
    if record:
        _settle(record, state)
    if state.status != "succeeded":
        messages.error(
            f"the job {job['job']} ended as {state.status}"
            + (f", with status {state.exit_status}" if state.exit_status else "")
        )
    return 1 if state.exit_status is None else state.exit_status


def _print_from(log: str | None, position: int) -> int:
    with suppress(OSError), open(log or "", "rb") as file:
        file.seek(position)
        while chunk := file.read(1 << 16):
            position += len(chunk)
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
    return position


def cancel(run: Run, environ: Mapping[str, str]) -> None:
    refresh([run], environ)
    if run.summary["status"] not in UNFINISHED and all(one.summary["status"] not in UNFINISHED for one in run.records):
        raise ReproError(f"{run.id} has ended already, as {run.summary['status']}")
    if job := run.summary["scheduler"]:
        _scheduler(job).cancel(job, environ)
        if run.submission:
            _settle(run.submission, JobState("cancelled", 143))
        return
    processes = [node.summary.get("process") or {} for node in run.nodes if node.summary["status"] == "running"]
    if not (here := [process for process in processes if process.get("table") == process_table()]):
        raise ReproError(f"{run.id} runs on {run.first.summary['host']}; cancel it there")
    for process in here:
        try:
            os.kill(process["pid"], signal.SIGTERM)
        except OSError as error:
            raise ReproError(f"cannot stop {run.id}: {error.strerror}") from None
