"""A launch read as a job: its nodes, its processes, and where they meet."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from repro.plan.arguments import as_number
from repro.plan.environment import apply_changes
from repro.plan.invocation import Invocation
from repro.plan.launchers import MPI
from repro.plan.model import Plan
from repro.plan.steps import Launch

_PREPARES = r"download|fetch|prep|process|convert|export|build|make|gen|create|merge|split"


class Job(Invocation):
    """A number that the launch does not state, such as `--nproc_per_node auto`, is None."""

    def setting(self, role: str) -> tuple[str, str] | None:
        """The flag or variable that fills a field of the launcher's table, and its value."""
        for name in getattr(self.facts, role):
            if found := self.options.find(name):
                return found.spelling, found.value
            if self.environ.get(name):
                return name, self.environ[name]
        return None

    def _number(self, role: str) -> int | None:
        return as_number(found[1].rpartition(":")[2]) if (found := self.setting(role)) else None

    @property
    def nodes(self) -> int | None:
        """The most, for an elastic job."""
        if self.setting("nodes"):
            return self._number("nodes")
        if self.launcher == "python":
            return self.arguments.number("trainer.nnodes") or self._of_srun("-N", "--nodes")
        if re.fullmatch(r"localhost(:[0-9,]+)?", self.options.text("--include", "-i", "-H", "--host") or ""):
            return 1
        everywhere, here = self._number("world_size"), self._number("processes")
        hosts = self.options.text("-H", "--host", "-host", "--hosts") if self.launcher in MPI else None
        if hosts:
            return len({host.partition(":")[0] for host in hosts.split(",")})
        if everywhere and here:
            return -(-everywhere // here)
        has_default = self.launcher != "fleetrun" or not self.setting("master")
        in_allocation = not self.facts.nodes and self.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
        return 1 if has_default and not in_allocation and not self.setting("config") else None

    @property
    def processes(self) -> int | None:
        """On this node."""
        if self.setting("processes"):
            return self._number("processes")
        if listed := self.setting("devices"):
            return len(listed[1].strip(",").split(","))
        if self.launcher == "python":
            return self.arguments.number("trainer.n_gpus_per_node") or self._of_srun("--ntasks-per-node")
        if included := re.fullmatch(r"localhost:([0-9,]+)", self.options.text("--include", "-i") or ""):
            return included[1].count(",") + 1
        if (everywhere := self._number("world_size")) and (nodes := self.nodes or self._nodes_in_config()):
            return everywhere // nodes
        return 1 if self.launcher == "torchrun" else None

    def _of_srun(self, *flags: str) -> int | None:
        return self.carrier_options.number(*flags) if self.carrier == "srun" else None

    def _nodes_in_config(self) -> int | None:
        """accelerate's config is for one machine unless it says otherwise, and flags seldom contradict it."""
        path = self.options.text("--config-file") if self.launcher == "accelerate" else None
        with suppress(OSError), open(os.path.join(self.environ.get("PWD", ""), path or ""), "rb") as file:
            found = re.search(rb"num_machines\W+([0-9]{1,6})", file.read(1 << 16))
            return int(found[1]) if found else 1
        return None

    @property
    def world_size(self) -> int | None:
        if self.setting("world_size"):
            return None if self._has_more_programs else self._number("world_size")
        if self.launcher == "python" and (tasks := self._of_srun("-n", "--ntasks")):
            return tasks
        is_elastic = ":" in (self.setting("nodes") or ("", ""))[1]
        return self.nodes * self.processes if self.nodes and self.processes and not is_elastic else None

    @property
    def looks_like_training(self) -> bool:
        """Scripts also start Python to fetch and to convert."""
        return self.launcher != "python" or bool(
            re.search(r"train|tune|sft|main", os.path.basename(self.trainer or ""))
        )

    @property
    def prepares(self) -> bool:
        """Whether its name says that it makes a trainer's inputs."""
        name = os.path.basename(self.trainer or "")
        return not self.looks_like_training and bool(re.search(_PREPARES, name))

    @property
    def is_dynamic(self) -> bool:
        """torchrun's other rendezvous backends hand out the ranks themselves."""
        backend = self.options.text("--rdzv-backend") or self.environ.get("PET_RDZV_BACKEND") or "static"
        return self.launcher == "torchrun" and (backend != "static" or self.options.is_on("--standalone"))

    @property
    def node_rank(self) -> int | None:
        if self.is_dynamic:
            return None
        if not self.setting("node_rank"):
            return 0 if self.launcher == "torchrun" or self.facts.trains else None
        rank = self._number("node_rank")
        # For these two, -1 is the default and leaves the rank to the launcher.
        return None if rank == -1 and self.launcher in ("fleetrun", "deepspeed") else rank

    @property
    def master(self) -> str | None:
        return self._endpoint()[0]

    @property
    def port(self) -> int | None:
        return as_number(self._endpoint()[1]) if self._endpoint()[1] else self._number("port")

    def _endpoint(self) -> tuple[str | None, str | None]:
        if not (found := self.setting("master")):
            return None, None
        match = re.fullmatch(r"(?:\w+://)?(?:\[(.*)\]|([^:]*))(?::([^:]*))?", found[1])
        return (match[1] or match[2], match[3]) if match else (found[1], None)


def job_of(launch: Launch, environ: Mapping[str, str]) -> Job:
    """`environ` is what the launch's changes start from."""
    return Job(launch.argv, {**apply_changes(launch.env, environ), "PWD": launch.cwd})


def is_loopback(host: str) -> bool:
    """A connection to 0.0.0.0 goes to this host too."""
    return bool(re.fullmatch(r"localhost(\.localdomain)?|ip6-localhost|127(\.[0-9]+)+|0\.0\.0\.0|::1?", host.lower()))


def main_launch(plan: Plan) -> Launch | None:
    """The first that spans nodes, else the last trainer, else the last."""
    jobs = [(job_of(launch, {}), launch) for launch in plan.launches]
    spanning = [launch for job, launch in jobs if (job.nodes or 1) > 1]
    trainers = [launch for job, launch in jobs if job.looks_like_training]
    return next(iter([*spanning, *reversed(trainers), *reversed(plan.launches)]), None)
