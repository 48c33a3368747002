"""Giving a script's launch the nodes, rank and master of its allocation."""

from __future__ import annotations

from dataclasses import replace

from repro import messages
from repro.cluster.srun_calls import SRUN_ADVICE
from repro.compat.allocation import Allocation
from repro.errors import ReproError
from repro.launch.command import Starter
from repro.launch.job import Job, job_of
from repro.launch.launchers import PYTHON
from repro.plan import EnvChange, Launch

_LIGHTNING = {"lightning", "pytorch_lightning", "lightning_fabric", "nemo", "litgpt"}
_TASK_COUNTS = ("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE")


def job_variables(allocation: Allocation, processes: int | None) -> dict[str, str]:
    """The names that scripts commonly read, and that swift and LLaMA-Factory do."""
    values = {"NNODES": allocation.nodes, "NODE_RANK": allocation.rank, "NPROC_PER_NODE": processes}
    every = {**values, "MASTER_ADDR": allocation.master, "MASTER_PORT": allocation.port}
    return {name: str(value) for name, value in every.items() if value is not None}


def placed(launch: Launch, allocation: Allocation, processes: int | None) -> Launch:
    job = job_of(launch, {})
    if job.is_under_srun:
        raise ReproError(f"the script calls srun itself, {SRUN_ADVICE}", 2)
    if job.launcher.trains:
        changes = [EnvChange("set", *pair) for pair in job_variables(allocation, processes).items()]
        return replace(launch, env=(*launch.env, *changes))
    if job.starter and job.launcher.placement and not job.command.body:
        return replace(launch, argv=_with_options(job, job.starter, allocation, processes))
    if allocation.nodes > 1 and job.launcher is not PYTHON and job.nodes != allocation.nodes:
        raise ReproError(
            f"repro cannot spread {job.launcher.name} over nodes; have the script "
            f"pass it $NNODES, $NODE_RANK and $MASTER_ADDR",
            2,
        )
    if job.launcher is PYTHON and allocation.scheduler == "slurm" and _starts_its_own_ranks(job, processes):
        return replace(launch, env=(*launch.env, *(EnvChange("unset", name) for name in _TASK_COUNTS)))
    if allocation.nodes > 1 and job.launcher is PYTHON and job.looks_like_training:
        messages.warn(
            f"{job.trainer} starts on every node; they train together only if it reads NODE_RANK and MASTER_ADDR"
        )
    return launch


def _starts_its_own_ranks(job: Job, processes: int | None) -> bool:
    """Where it sees a count of tasks, Lightning starts no rank, and fails unless that is its number of devices."""
    is_lightning = _LIGHTNING & job.source.imports or job.settings.find("trainer.devices")
    return bool(is_lightning) and processes != 1


def _with_options(job: Job, starter: Starter, allocation: Allocation, processes: int | None) -> tuple[str, ...]:
    launcher, words = job.launcher, job.command.words
    values = {"nodes": allocation.nodes, "node_rank": allocation.rank, "master": allocation.master}
    values |= {"port": allocation.port, "processes": processes}
    ours = {field: f"{flag}={values[field]}" for field, flag in launcher.placement if values[field] is not None}
    replaced = {*launcher.other_placement, *(name for field in ours for name in getattr(launcher, field))}
    dropped = {index for one in starter.options if one.name in replaced for index in range(one.at, one.end)}
    rest = (word for index, word in enumerate(words) if index >= starter.options_at and index not in dropped)
    return (*words[: starter.options_at], *ours.values(), *rest)
