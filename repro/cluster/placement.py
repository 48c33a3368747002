"""Giving a script's launch the nodes, rank and master of its allocation."""

from __future__ import annotations

from dataclasses import replace

from repro import messages
from repro.compat.allocation import Allocation
from repro.errors import ReproError
from repro.plan import EnvChange, Launch
from repro.plan.job import Job, job_of

_RENDEZVOUS = ("--standalone", "--rdzv-backend", "--rdzv-endpoint", "--rdzv-id", "--local-addr")


def job_variables(allocation: Allocation, processes: int | None) -> dict[str, str]:
    """The names that scripts commonly read, and that swift and LLaMA-Factory do."""
    values = {"NNODES": allocation.nodes, "NODE_RANK": allocation.rank, "NPROC_PER_NODE": processes}
    every = {**values, "MASTER_ADDR": allocation.master, "MASTER_PORT": allocation.port}
    return {name: str(value) for name, value in every.items() if value is not None}


def placed(launch: Launch, allocation: Allocation, processes: int | None) -> Launch:
    job = job_of(launch, {})
    if job.carrier == "srun":
        raise ReproError("the script calls srun itself, which every node would then do; submit it with sbatch", 2)
    if job.facts.trains:
        changes = [EnvChange("set", *pair) for pair in job_variables(allocation, processes).items()]
        return replace(launch, env=(*launch.env, *changes))
    if job.launcher == "torchrun" and job.words == list(launch.argv):
        return replace(launch, argv=_with_options(job, allocation, processes))
    if allocation.nodes > 1 and job.launcher != "python" and job.nodes != allocation.nodes:
        raise ReproError(
            f"repro cannot spread {job.launcher} over nodes; have the script "
            f"pass it $NNODES, $NODE_RANK and $MASTER_ADDR",
            2,
        )
    if allocation.nodes > 1 and job.launcher == "python" and job.looks_like_training:
        messages.warn(
            f"{job.trainer} starts on every node; they train together only if it reads NODE_RANK and MASTER_ADDR"
        )
    return launch


def _with_options(job: Job, allocation: Allocation, processes: int | None) -> tuple[str, ...]:
    facts, words = job.facts, job.words
    ours = {"nnodes": allocation.nodes, "node_rank": allocation.rank, "master_addr": allocation.master}
    ours |= {"master_port": allocation.port, **({"nproc_per_node": processes} if processes else {})}
    replaced = {
        *facts.nodes,
        *facts.node_rank,
        *facts.master,
        *facts.port,
        *_RENDEZVOUS,
        *(facts.processes if processes else ()),
    }
    dropped = {
        index
        for option in job.options
        if option.name in replaced
        for index in range(option.at, option.at + 1 + bool(option.values and not option.attached))
    }
    rest = (word for index, word in enumerate(words) if index >= job.options_at and index not in dropped)
    return (*words[: job.options_at], *(f"--{name}={value}" for name, value in ours.items()), *rest)
