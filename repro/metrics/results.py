"""Reading a run's metrics once, as it ends, and what its summary says of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro.metrics import extraction
from repro.metrics.logs.reader import LogReader
from repro.metrics.logs.splitting import Printed
from repro.metrics.points import Points, is_evaluation
from repro.metrics.rows import MOST_IN_A_SUMMARY
from repro.metrics.series import Training, write_trainings
from repro.record.files import write_whole
from repro.record.model import Record
from repro.record.streams import step_count_of
from repro.record.sweeps import narrowed

if TYPE_CHECKING:
    from repro.launch.job import Job

# After a signal or a flood of output, a longer log is read when its metrics are first asked for.
_READ_IN_A_HURRY_BYTES = 16 << 20
_MOST_POINTS_AS_TEXT = 100_000


def save_results(
    record: Record,
    jobs: Sequence[Job],
    printed: Printed,
    mode: int,
    is_hurried: bool,
    tolerating: Callable[[], AbstractContextManager[None]],
) -> dict[str, Any]:
    """Return the fields of the run's summary, also where the metrics cannot be stored."""
    folder = Path(str(record.folder))
    size = extraction.log_size(record)
    if size > _READ_IN_A_HURRY_BYTES and (is_hurried or record.log_cut):
        reader = LogReader()
        reader.feed(record.log_tail(1 << 16)[1] + b"\n")
        return _fields(record, Training(reader.points(), reader.metrics(reader.points())))
    trainings = extraction.extract(record, jobs, printed)
    main = extraction.main_of(trainings)
    with tolerating():
        write_trainings(folder, trainings, mode)
        if len(main.points) <= _MOST_POINTS_AS_TEXT:
            write_whole(folder / "metrics.jsonl", extraction.as_lines(main.points), mode)
    listed = [_of_a_sweep(record, training) for training in trainings] if len(trainings) > 1 else None
    if not listed:
        return _fields(record, main)
    nan_step = next((one["nan_step"] for one in listed if one["nan_step"] is not None), None)
    return {**_fields(record, main), "nan_step": nan_step, "trainings": listed}


def _fields(record: Record, training: Training) -> dict[str, Any]:
    points: Points = training.points
    last_step = points[-1].step if points else step_count_of(record) or None
    logged = _nan_step(points, record.probe.has_scaler)
    seen = min((one.step for one in record.probe.not_finite), default=None)
    names = sorted(training.metrics, key=lambda name: not is_evaluation(name))
    last = {name: training.metrics[name].values[-1] for name in islice(names, MOST_IN_A_SUMMARY)}
    return {
        **({"metrics_left_out": training.left_out} if training.left_out else {}),
        "curve_from": training.source,
        "last_step": last_step,
        "last_loss": points[-1].loss if points else None,
        "nan_step": seen if logged is None else logged,
        "last_metrics": {name: value if math.isfinite(value) else None for name, value in last.items()},
    }


def _nan_step(points: Points, has_scaler: bool) -> int | None:
    """A gradient scaler skips a step whose loss has overflowed, so under one only a loss that stays so counts."""
    if all(map(math.isfinite, points.values)):
        return None
    are_finite = list(map(math.isfinite, points.values))
    first = len(points) - are_finite[::-1].index(True) if has_scaler and any(are_finite) else are_finite.index(False)
    return points.steps[first] if first < len(points) - has_scaler else None


def _of_a_sweep(record: Record, training: Training) -> dict[str, Any]:
    own = narrowed(record, training.launch or 1, training.job)
    launch: Mapping[str, Any] = next(iter(record.launches[own.first_launch - 1 :]), {})
    job = next(iter(own.probe.jobs), None)
    code = int(job.has_failed) if job and job.ended else launch.get("status")
    was_cut = code is None or (code and record.summary["status"] not in ("succeeded", "failed"))
    status = record.summary["status"] if was_cut else "failed" if code else "succeeded"
    times = {
        name: (job._asdict() if job else launch).get(name) or record.summary[name] for name in ("started", "ended")
    }
    place = {"launch": training.launch, "job": training.job}
    return {**place, "status": status, "exit_status": code, **times, **_fields(own, training)}
