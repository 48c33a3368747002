"""This node's place in a job, from the variables of Slurm or of our Kubernetes manifest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from repro.compat.numbers import as_number
from repro.errors import ReproError

MOST_NODES = 100_000
# Below Linux's ephemeral ports. Jobs that share a node get blocks of their own.
_FIRST_PORT, _PORTS_OF_A_JOB, _BLOCKS = 20_000, 8, 1100
KUBERNETES_PORT = 29500
# Random for each job, and the same on all its nodes. It signs the messages of the nodes' check.
TOKEN_VARIABLE = "REPRO_JOB_TOKEN"


class Allocation(NamedTuple):
    scheduler: str
    job: str
    hosts: tuple[str, ...]
    rank: int
    # The launcher's. The few after it are the job's too.
    port: int
    # Whether each node was started, as by srun, rather than only the first.
    is_spread: bool = True

    @property
    def nodes(self) -> int:
        return len(self.hosts)

    @property
    def master(self) -> str:
        return self.hosts[0]

    @property
    def node_check_port(self) -> int:
        return self.port + 1

    def paddle_variables(self) -> dict[str, str]:
        """What Paddle's role maker reads. Neighbours get different ports, in case they share a host."""
        endpoints = [f"{host}:{self.port + 4 + rank % 4}" for rank, host in enumerate(self.hosts)]
        return {
            "MPI_NODE_NUM": str(self.nodes),
            "PADDLE_TRAINERS_NUM": str(self.nodes),
            "PADDLE_TRAINER_ID": str(self.rank),
            "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
            "PADDLE_CURRENT_ENDPOINT": endpoints[self.rank],
            "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(f"{host}:{self.port + 3}" for host in self.hosts),
            "PADDLE_GLOO_HTTP_ENDPOINT": f"{self.master}:{self.port + 2}",
            "PADDLE_PORT": str(self.port + 3),
            "POD_IP": self.hosts[self.rank],
            "TRAINING_ROLE": "TRAINER",
        }


def allocation_of(environ: Mapping[str, str]) -> Allocation | None:
    found = _kubernetes(environ) or _slurm(environ)
    if found and not 0 <= found.rank < found.nodes:
        raise ReproError(
            f"{found.scheduler}'s variables give this node the rank {found.rank}, in a job of {found.nodes}"
        )
    return found


def _kubernetes(environ: Mapping[str, str]) -> Allocation | None:
    name, nodes = environ.get("REPRO_KUBERNETES_JOB"), as_number(environ.get("REPRO_NODES"))
    if not name or not nodes:
        return None
    if (rank := as_number(environ.get("JOB_COMPLETION_INDEX"))) is None:
        raise ReproError("JOB_COMPLETION_INDEX is not set; Kubernetes gives it to the pods of an Indexed Job")
    hosts = tuple(f"{name}-{index}.{name}" for index in range(min(nodes, MOST_NODES)))
    return Allocation("kubernetes", name, hosts, rank, KUBERNETES_PORT)


def _slurm(environ: Mapping[str, str]) -> Allocation | None:
    job = environ.get("SLURM_JOB_ID") or environ.get("SLURM_JOBID")
    listed = next(filter(None, map(environ.get, ("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"))), None)
    if not job or not listed or not (hosts := tuple(islice(expand_hosts(listed), MOST_NODES))):
        return None
    step = as_number(environ.get("SLURM_STEP_ID"))
    block = ((as_number(job) or 0) + 500 * (step or 0)) % _BLOCKS
    rank = as_number(environ.get("SLURM_NODEID")) or 0
    return Allocation("slurm", job, hosts, rank, _FIRST_PORT + block * _PORTS_OF_A_JOB, step is not None or rank > 0)


def expand_hosts(listed: str) -> Iterator[str]:
    """As `scontrol show hostnames` does, which a container may lack."""
    for pattern in re.findall(r"(?:[^,\s\[]|\[[^\]]*\])+", listed):
        yield from _expanded(pattern)


def _expanded(pattern: str) -> Iterator[str]:
    start, bracket, rest = pattern.partition("[")
    ranges, _, rest = rest.partition("]")
    if not bracket:
        yield start
    for part in ranges.split(",") if bracket else ():
        if not (bounds := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)) or pattern.count("[") > 9:
            raise ReproError(f"Slurm's list of nodes has {pattern!r}, which is not a range of hosts")
        for number in range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1):
            yield from (f"{start}{number:0{len(bounds[1])}}{end}" for end in _expanded(rest))
