"""A launch's place in a job of several nodes, by which their records find each other."""

from __future__ import annotations

from typing import Any

from repro.compat.numbers import as_number
from repro.launch.job import Job, is_loopback
from repro.launch.launchers import PYTHON


def place_in_job(job: Job) -> dict[str, Any]:
    environ = job.environ
    nodes, rank, master, port = job.nodes, job.node_rank, job.master, job.port or job.launcher.default_port
    endpoints = environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
    if job.launcher is PYTHON and len(endpoints) > 1:
        nodes, rank = len(endpoints), as_number(environ.get("PADDLE_TRAINER_ID"))
        master, port = endpoints[0], None
    if not nodes or nodes < 2:
        return {}
    allocation = [environ.get(name) for name in ("SLURM_JOB_ID", "SLURM_RESTART_COUNT")]
    key = " ".join(map(str, filter(None, (nodes, port, job.options.text(*job.launcher.rendezvous_id), *allocation))))
    named = master if master and not is_loopback(master) else None
    return {"node_rank": rank, "job": {"key": key, "nodes": nodes, "master": named, "is_scheduled": any(allocation)}}
