"""A record's trainings: from its own files, its log, the trainer's event files or the probe."""

from __future__ import annotations

import json
import os
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro.metrics.logs.attempts import of_all_attempts
from repro.metrics.logs.reader import LogReader
from repro.metrics.logs.renumbering import by_global_step
from repro.metrics.logs.splitting import Owner, Printed, by_checksums, by_offsets, read_log
from repro.metrics.points import FIGURES, MOST_POINTS, Point, Points, Series
from repro.metrics.series import INDEX, Training, read_trainings, write_trainings
from repro.record.model import UNFINISHED, Damaged, Record, Run
from repro.record.streams import main_stream, steps_in, streams_of
from repro.record.sweeps import narrowed

if TYPE_CHECKING:
    from repro.launch.job import Job

# A log of up to this size is read again in no time.
_KEPT_FROM_BYTES = 1 << 20


def source_of(record: Record) -> str:
    return str(record.summary.get("curve_from") or "log")


def log_size(record: Record) -> int:
    return (
        os.path.getsize(f"{record.folder}/log.txt") if isinstance(record.folder, str) and record.has("log.txt") else 0
    )


def extract(record: Record, jobs: Sequence[Job] = (), printed: Printed | None = None) -> list[Training]:
    """One for each launch or job that trained, and at least one."""
    printed = printed or {}
    if len(record.launches) == 1 and record.launches[0].get("restarts"):
        return [_restarted(record, 1)]
    is_interleaved = record.summary.get("overlapped") or any(owner.job is not None for owner in printed)
    if is_interleaved or len(record.launches) > 1:
        if is_interleaved:
            readers = by_checksums(record, printed) if record.has("log.txt") else {}
        else:
            readers = by_offsets(record)
        trainings = _of_each(record, readers, not is_interleaved)
        if len(trainings) > 1 or (trainings and trainings[0].points and not is_interleaved):
            return trainings
    return [_training(record, read_log(record, LogReader()), jobs)]


def _of_each(record: Record, readers: Mapping[Owner, LogReader], are_in_order: bool) -> list[Training]:
    stepping = {Owner(stream.launch, stream.job) for stream in streams_of(record)}
    jobs = {Owner(job.launch, job.job) for job in record.probe.jobs}
    failed = {Owner(number) for number, launch in enumerate(record.launches, 1) if launch["status"]}
    owners = sorted(
        {*readers, *stepping, *jobs, *(failed if readers else ())}, key=lambda owner: (owner.launch, owner.job or 0)
    )
    every = {one: _training(narrowed(record, *one), readers.get(one, LogReader()), ()) for one in owners}
    restarted = (number for number, launch in enumerate(record.launches, 1) if launch.get("restarts") and are_in_order)
    every |= {Owner(number): _restarted(record, number) for number in restarted}
    trainers = {_program(record, owner) for owner, training in every.items() if training.points or owner in stepping}
    trainings: list[Training] = []
    for owner, training in every.items():
        is_a_trial = owner in jobs or (owner in failed and _program(record, owner) in trainers)
        if owner.job is None and any(job.launch == owner.launch for job in jobs):
            continue
        if training.points or owner in stepping or is_a_trial:
            trainings.append(training._replace(launch=owner.launch, job=owner.job))
        elif trainings and are_in_order:
            trainings[-1] = _with_results(trainings[-1], training.metrics)
    return trainings


def _restarted(record: Record, number: int) -> Training:
    own, later = narrowed(record, number), record.launches[number : number + 1]
    training = of_all_attempts(own, record.launches[number - 1], later[0]["log_offset"] if later else None)
    return training if training.points else _training(own, LogReader(), ())


def _program(record: Record, owner: Owner) -> str | None:
    from repro.launch.command import CommandLine

    launches = record.plan.launches[owner.launch - 1 : owner.launch]
    return CommandLine(launches[0].argv, {}).name if launches else None


def _with_results(training: Training, results: Mapping[str, Series]) -> Training:
    """Those of an evaluation that a later launch made."""
    last = training.points.steps[-1] if training.points else 0
    added = {name: Series(array("q", [last]), series.values[-1:]) for name, series in results.items()}
    return training._replace(metrics={**added, **training.metrics})


def _training(record: Record, reader: LogReader, jobs: Sequence[Job]) -> Training:
    from repro.metrics import tensorboard

    points = by_global_step(reader, record)
    metrics = reader.metrics(points)
    paths = [path for one in record.probe.trackers for path in one.files]
    since = record.summary["started"]
    scalars = tensorboard.read_scalars(paths or (() if points else event_files_of(jobs, since)), since)
    training = Training(points, {**scalars.metrics, **metrics}, of_events=sorted(scalars.metrics.keys() - metrics))
    training = training._replace(left_out=reader.left_out)
    if points:
        return training
    if scalars.points:
        return training._replace(points=scalars.points, source="events")
    points = Points.of(points_in(record))
    return training._replace(points=points, source="probe" if points else "log")


def event_files_of(jobs: Sequence[Job], since: float) -> list[str]:
    from repro.launch.paths import outputs
    from repro.metrics import tensorboard

    named = [job.resolve(setting.value) for job in jobs for setting in outputs(job)]
    workdirs = [job.cwd for job in jobs if job.looks_like_training] or [job.cwd for job in jobs]
    # A file's time comes from a coarser clock.
    return tensorboard.event_files(dict.fromkeys([*named, *workdirs]), since - 0.1)


def from_event_files(jobs: Sequence[Job], since: float) -> Points:
    from repro.metrics import tensorboard

    return tensorboard.read_scalars(event_files_of(jobs, since), since).points


def from_log(record: Record, pattern: str | None = None) -> Points:
    """As one curve, whatever launches printed it."""
    reader = read_log(record, LogReader(pattern, only_losses=True))
    return by_global_step(reader, record)


def before_the_cut(record: Record, pattern: str | None = None) -> Points:
    """Return the losses of the log's kept start. Two runs lose different lines, so only these can be paired."""
    end = record.log_cut.offset if record.log_cut else None
    return by_global_step(read_log(record, LogReader(pattern, only_losses=True), 0, end), record)


def as_lines(points: Sequence[Point]) -> Iterator[bytes]:
    rows = ({name: value for name, value in point._asdict().items() if value not in (None, "")} for point in points)
    return (json.dumps(row).encode() + b"\n" for row in rows)


def trainings_of(run: Run) -> list[Training]:
    """Of the first node that has any losses. Megatron's last rank prints them."""
    first = None
    for node in run.nodes:
        trainings = _trainings(node)
        if any(training.points for training in trainings):
            return trainings
        first = first or trainings
    return first or []


def training_of(run: Run) -> Training:
    return main_of(trainings_of(run))


def main_of(trainings: Sequence[Training]) -> Training:
    """Of a sweep, the last that has any losses."""
    return next((one for one in reversed(trainings) if one.points), trainings[-1])


def points_of(run: Run, pattern: str | None = None) -> Points:
    if pattern:
        return next(filter(None, (from_log(node, pattern) for node in run.nodes)), Points.of([]))
    return training_of(run).points


def _trainings(record: Record) -> list[Training]:
    if record.has(INDEX):
        trainings = read_trainings(record)
    elif record.has("metrics.jsonl"):
        trainings = [Training(_stored_points(record), source=source_of(record))]
    else:
        trainings = extract(record)
        if record.summary["status"] not in UNFINISHED and log_size(record) > _KEPT_FROM_BYTES and not record.training:
            with suppress(OSError):
                mode = os.stat(f"{record.folder}/run.json").st_mode & 0o777
                write_trainings(Path(str(record.folder)), trainings, mode)
    if record.training:
        trainings = trainings[record.training - 1 : record.training]
    return trainings or [Training(Points.of([]))]


def _stored_points(record: Record) -> Points:
    try:
        with record.open("metrics.jsonl") as file:
            return Points.of([_point(json.loads(line)) for line in file if line.strip()])
    except (ValueError, TypeError, KeyError, OverflowError):
        raise Damaged(record.folder, "metrics.jsonl has a broken line") from None


def _point(row: dict[str, Any]) -> Point:
    figures = {name: float(row[name]) for name in FIGURES if name in row}
    return Point(int(row["step"]), str(row["loss"]), str(row.get("label", "")), **figures)


def points_in(record: Record) -> list[Point]:
    """A step's loss is the sum of those of its backward passes."""
    stream, points = main_stream(record), []
    if not (stream and record.probe.is_full):
        return []
    before: float | None = None
    for step in islice(steps_in(record, stream), MOST_POINTS):
        time = step.first.time
        if losses := step.losses:
            seconds, rate = before and round(time - before, 4), next(iter(step.rates), None)
            number = step.number + (stream.earlier_steps or 0)
            points.append(Point(number, repr(sum(losses)), lr=rate, seconds=seconds, time=time))
        before = time
    return points
