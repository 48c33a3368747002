"""A node's place in a job."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from repro.errors import ReproError
from repro.recipes.kit.trainer_args import Flags

_SCHEDULER_VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_JOBID",
    "PBS_JOBID",
    "LSB_JOBID",
    "SGE_TASK_ID",
    "KUBERNETES_SERVICE_HOST",
    "JOB_COMPLETION_INDEX",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK",
    "MPI_NODE_NUM",
    "PADDLE_TRAINER_ID",
)


def inside_scheduler_job(environ: Mapping[str, str]) -> bool:
    return any(environ.get(name) for name in _SCHEDULER_VARIABLES)


def is_allocated(environ: Mapping[str, str]) -> bool:
    """A quick test, which spares most calls the reading of an allocation."""
    return any(environ.get(name) for name in ("SLURM_JOB_ID", "SLURM_JOBID", "REPRO_KUBERNETES_JOB"))


def check_rank(node_rank: int, nodes: int, nodes_flag: str) -> None:
    """torchrun would wait for the absent ranks in silence."""
    if node_rank >= nodes:
        raise ReproError(
            f"--node-rank {node_rank} is out of range: with {nodes_flag} {nodes}, ranks run from 0 to {nodes - 1}"
        )


def torchrun(processes: int, nodes: int, node_rank: int, master_addr: str, master_port: int) -> list[str]:
    """The words of a command line up to its trainer."""
    flags = {
        "--nproc_per_node": processes,
        "--nnodes": nodes,
        "--node_rank": node_rank,
        "--master_addr": master_addr,
        "--master_port": master_port,
    }
    return ["torchrun", *Flags(flags)]


def node_log(path: Path, node_rank: int) -> Path:
    """Nodes often share a file system, so each one after the first has its own log."""
    return path.with_suffix(f".node{node_rank}{path.suffix}") if node_rank else path
