"""How each launcher is told the shape of its job. Names in capitals are variables."""

from __future__ import annotations

from typing import NamedTuple


class Launcher(NamedTuple):
    nodes: tuple[str, ...] = ()
    processes: tuple[str, ...] = ()
    # Processes on all nodes together.
    world_size: tuple[str, ...] = ()
    node_rank: tuple[str, ...] = ()
    master: tuple[str, ...] = ()
    port: tuple[str, ...] = ()
    # A list of devices, with one process for each.
    devices: tuple[str, ...] = ()
    # Its own flags that take no value.
    switches: tuple[str, ...] = ()
    # With one of these, the rest may come from a file.
    config: tuple[str, ...] = ()
    # It is the trainer too, and takes a subcommand in place of a script.
    trains: bool = False
    default_port: int | None = None
    framework: str | None = "torch"


_BY_VARIABLES = Launcher(
    ("NNODES",), ("NPROC_PER_NODE",), (), ("NODE_RANK",), ("MASTER_ADDR",), ("MASTER_PORT",), trains=True
)
_MPI = Launcher(
    processes=("-npernode", "--npernode", "-N", "-ppn"),
    world_size=("-np", "--np", "-n", "--num-proc"),
    config=("-H", "--host", "-host", "--hosts", "-hosts", "--hostfile", "-hostfile", "-f", "-machinefile", "--map-by"),
    master=("MASTER_ADDR",),
    port=("MASTER_PORT",),
    switches=("--allow-run-as-root", "--oversubscribe", "--tag-output", "--verbose", "--gloo", "--mpi"),
    framework=None,
)
_TORCHRUN = Launcher(
    ("--nnodes", "--nnode", "PET_NNODES"),
    ("--nproc-per-node", "--nproc", "PET_NPROC_PER_NODE"),
    (),
    ("--node-rank", "PET_NODE_RANK"),
    ("--rdzv-endpoint", "PET_RDZV_ENDPOINT", "--master-addr", "PET_MASTER_ADDR"),
    ("--master-port", "PET_MASTER_PORT"),
    switches=("--standalone", "--no-python", "--run-path", "--use-env", "--virtual-local-rank"),
    default_port=29500,
)

MPI = ("mpirun", "mpiexec", "horovodrun")
LAUNCHERS = {
    "torchrun": _TORCHRUN,
    "deepspeed": Launcher(
        ("--num-nodes",),
        ("--num-gpus", "--num-accelerators"),
        (),
        ("--node-rank",),
        ("--master-addr",),
        ("--master-port",),
        switches=("--no-python", "--no-local-rank", "--no-ssh", "--no-ssh-check", "--force-multi", "--save-pid"),
        config=("-H", "--hostfile", "-i", "--include", "-e", "--exclude"),
        default_port=29500,
    ),
    "accelerate": Launcher(
        ("--num-machines",),
        (),
        ("--num-processes",),
        ("--machine-rank",),
        ("--main-process-ip",),
        ("--main-process-port",),
        switches=("--multi-gpu", "--cpu", "--tpu", "--use-deepspeed", "--use-fsdp", "--no-python", "--debug", "-q"),
        config=("--config-file",),
    ),
    "fleetrun": Launcher(
        ("--nnodes",),
        ("--nproc-per-node",),
        (),
        ("--rank",),
        ("--master",),
        devices=("--devices", "--gpus", "--npus", "--xpus"),
        config=("--ips",),
        framework="paddle",
    ),
    "msrun": Launcher(
        (), ("--local-worker-num",), ("--worker-num",), ("--node-rank",), ("--master-addr",), ("--master-port",)
    )._replace(framework=None),
    **dict.fromkeys(("swift", "megatron", "llamafactory-cli"), _BY_VARIABLES),
    **dict.fromkeys(MPI, _MPI),
    # A trainer that starts its own processes, or that is one of them.
    "python": Launcher(master=("MASTER_ADDR",), port=("MASTER_PORT",), framework=None),
}

MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "paddle.distributed.launch": "fleetrun",
    "deepspeed.launcher.runner": "deepspeed",
    "accelerate.commands.launch": "accelerate",
}

# They choose a Python of their own, which only running them would tell.
ENVIRONMENT_MANAGERS = ("uv", "poetry", "pixi", "conda", "mamba", "micromamba")
# They run the launcher that follows, perhaps on another machine or in another Python.
CARRIERS = ("srun", "ray", *ENVIRONMENT_MANAGERS)
