"""Testing a training on all the nodes of an allocation. One process leads, and starts each launch with srun."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from repro.cluster.placement import job_variables
from repro.compat.allocation import Allocation, allocation_of
from repro.compat.numbers import as_number
from repro.errors import ReproError
from repro.launch.job import job_of
from repro.plan import Launch
from repro.run.observer import RunOptions
from repro.trace.setup import Setup

_ADVICE = "use `repro submit slurm --nodes N test ...`, or call it once in the batch script, with no srun"


def led(setup: Setup, options: RunOptions) -> tuple[Setup, RunOptions]:
    """Return both as they are, unless this is an allocation of several nodes."""
    environ = setup.environ
    allocation = allocation_of(environ)
    if not allocation or allocation.nodes == 1:
        return setup, options
    if allocation.scheduler != "slurm":
        raise ReproError(f"a test cannot lead the pods of a Job, which would each decide alone; {_ADVICE}", 2)
    if allocation.rank or (as_number(environ.get("SLURM_STEP_NUM_TASKS")) or 1) > 1:
        raise ReproError(f"srun has started a test on each node, and each would decide alone; {_ADVICE}", 2)
    if environ.get("SLURMD_NODENAME") != allocation.master:
        raise ReproError(f"a test must run on {allocation.master}, the first node, to see its saves; {_ADVICE}", 2)
    variables = {**environ, **job_variables(allocation, None)}
    return replace(setup, environ=variables), replace(
        options, spread=_Spread(allocation, environ.get("SLURM_CPUS_PER_TASK"))
    )


class _Spread:
    def __init__(self, allocation: Allocation, cpus: str | None) -> None:
        nodes = allocation.nodes
        self._srun = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit=1"]
        # Since Slurm 22.05, srun does not inherit this.
        self._srun += ["--export=ALL", *([f"--cpus-per-task={cpus}"] if cpus else [])]

    def takes(self, launch: Launch) -> bool:
        """A helper runs on the first node only, and a script's own srun is left to it."""
        job = job_of(launch, {})
        return not job.is_under_srun and bool(job.launcher.placement or job.launcher.trains or job.looks_like_training)

    def __call__(self, launch: Launch) -> Launch:
        # With -I, the probe is not loaded before the trainer is.
        placing = [sys.executable, "-I", str(Path(__file__).with_name("on_a_node.py"))]
        return replace(launch, argv=(*self._srun, *placing, *launch.argv))
