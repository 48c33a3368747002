"""One row for each program that starts another. The parser, the checks, the trace and `submit` all read this table.

In a row, a name in capitals is a variable, and any other is a flag or a key of the launcher's config.
"""

from __future__ import annotations

import os
import re
from enum import Enum
from typing import NamedTuple

from repro.launch.argv import Grammar


class Kind(Enum):
    # It starts its command here, once.
    WRAPPER = "wrapper"
    SHELL = "shell"
    # It chooses a Python of its own, which only running it would tell.
    ENVIRONMENT = "environment"
    # It starts its command on other machines.
    SCHEDULER = "scheduler"
    # It starts the trainer's ranks.
    RANKS = "ranks"
    PYTHON = "python"


class Launcher(NamedTuple):
    programs: tuple[str, ...]
    kind: Kind = Kind.RANKS
    # Its names after `python -m`.
    modules: tuple[str, ...] = ()
    # The words after which it launches, and the effect that a trace records for any other use.
    subcommand: tuple[str, ...] = ()
    other_effect: str = "service"
    grammar: Grammar = Grammar()
    # Words between its options and its command, such as a time limit.
    operands: int = 0
    # Flags that hand variables to the command, and flags that start it in another folder.
    exports: tuple[str, ...] = ()
    chdir: tuple[str, ...] = ()
    # Its command gets neither this machine's files nor its variables.
    runs_elsewhere: bool = False

    nodes: tuple[str, ...] = ()
    processes: tuple[str, ...] = ()
    default_processes: int | None = None
    # Processes on all nodes together.
    world_size: tuple[str, ...] = ()
    node_rank: tuple[str, ...] = ()
    default_node_rank: int | None = None
    # -1 leaves the rank to the launcher.
    has_automatic_rank: bool = False
    master: tuple[str, ...] = ()
    # With no master named, each node takes itself.
    is_master_local: bool = False
    port: tuple[str, ...] = ()
    default_port: int | None = None
    # On one machine, it picks a free port where none is named; or even where the named one is taken.
    picks_port: bool = False
    replaces_taken_port: bool = False
    # Anything but `static` hands out the ranks itself.
    rendezvous: tuple[str, ...] = ()
    rendezvous_id: tuple[str, ...] = ()
    # A list of devices, with one process for each.
    devices: tuple[str, ...] = ()
    # A list of hosts; and what else may bring in more of them.
    hosts: tuple[str, ...] = ()
    more_hosts: tuple[str, ...] = ()
    default_hostfile: str | None = None
    # With no host named, it asks the scheduler or a file of its install, so one node is only a guess.
    finds_hosts: bool = False
    # These take devices by their ids on the machine, whatever the list of visible ones says.
    ignores_visible: tuple[str, ...] = ()
    # Where it sees one device, it may start one process, whatever it was told.
    may_start_one: bool = False
    # Its own config file: the flag, and where it looks without one.
    config: tuple[str, ...] = ()
    default_config: tuple[str, ...] = ()
    # It is the trainer too, and takes a subcommand in place of a script. Only those listed start ranks, if any are.
    trains: bool = False
    distributed_commands: tuple[str, ...] = ()
    # `submit` can give it its nodes by these flags, and drops the others.
    placement: tuple[tuple[str, str], ...] = ()
    other_placement: tuple[str, ...] = ()
    framework: str | None = None
    # A variable that names the Python of its ranks.
    python_variable: str | None = None

    @property
    def name(self) -> str:
        return self.programs[0]

    @property
    def variables(self) -> list[str]:
        fields = (self.nodes, self.processes, self.world_size, self.node_rank, self.master, self.port, self.rendezvous)
        return [name for field in (*fields, self.devices, self.more_hosts) for name in field if name[0] != "-"]


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


PYTHON = Launcher(
    ("python", "python2", "python3", *(f"python3.{minor}" for minor in range(8, 15))),
    Kind.PYTHON,
    grammar=Grammar(valued=("-W", "-X", "--check-hash-based-pycs"), only_listed_take_values=True),
    # A trainer that starts its own processes, or that is one of them.
    master=("MASTER_ADDR",),
    port=("MASTER_PORT",),
)
SHELL = Launcher(
    ("bash", "sh", "dash", "zsh", "ksh"),
    Kind.SHELL,
    grammar=Grammar(valued=_words("-o -O -eo -euo -exo -euxo -xeuo --rcfile"), only_listed_take_values=True),
)
SRUN = Launcher(
    ("srun",),
    Kind.SCHEDULER,
    grammar=Grammar(
        switches=_words(
            "-l --label -u --unbuffered -v --verbose -Q --quiet -K --kill-on-bad-exit -k --no-kill -O --overcommit "
            "-s --oversubscribe -E --preserve-env -H --hold --exclusive --exact --overlap --pty --multi-prog "
            "--contiguous --get-user-env --ignore-pbs --nice --no-requeue --requeue --propagate --reboot "
            "--spread-job --use-min-nodes --test-only --parsable --no-container-mount-home --container-writable"
        ),
        valued=_words("-J --job-name -p --partition -A --account -o --output -e --error"),
        attaches=True,
    ),
    exports=("--export",),
    chdir=("-D", "--chdir", "--container-image", "--container-name"),
    nodes=("-N", "--nodes", "SLURM_JOB_NUM_NODES", "SLURM_NNODES"),
    processes=("--ntasks-per-node", "--tasks-per-node", "SLURM_NTASKS_PER_NODE"),
    world_size=("-n", "--ntasks", "SLURM_NTASKS"),
    more_hosts=("-w", "--nodelist", "--multi-prog", "--het-group"),
)
_BY_VARIABLES = Launcher(
    (),
    nodes=("NNODES",),
    processes=("NPROC_PER_NODE",),
    node_rank=("NODE_RANK",),
    default_node_rank=0,
    master=("MASTER_ADDR",),
    is_master_local=True,
    port=("MASTER_PORT",),
    trains=True,
    framework="torch",
)
_ENVIRONMENT = Launcher((), Kind.ENVIRONMENT, subcommand=("run",), other_effect="install")

LAUNCHERS = (
    PYTHON,
    Launcher(
        ("torchrun",),
        modules=("torch.distributed.run", "torch.distributed.launch"),
        grammar=Grammar(
            switches=_words("-m --module --standalone --no-python --run-path --use-env --virtual-local-rank"),
            valued=_words(
                "--nnodes --nproc-per-node --node-rank --master-addr --master-port --local-addr --rdzv-backend "
                "--rdzv-endpoint --rdzv-id --rdzv-conf --max-restarts --monitor-interval --start-method --role "
                "--log-dir --logs-specs -r --redirects -t --tee --local-ranks-filter --numa-binding"
            ),
            abbreviates=True,
        ),
        nodes=("--nnodes", "PET_NNODES"),
        processes=("--nproc-per-node", "PET_NPROC_PER_NODE"),
        default_processes=1,
        node_rank=("--node-rank", "PET_NODE_RANK"),
        default_node_rank=0,
        master=("--rdzv-endpoint", "PET_RDZV_ENDPOINT", "--master-addr", "PET_MASTER_ADDR"),
        is_master_local=True,
        port=("--master-port", "PET_MASTER_PORT"),
        default_port=29500,
        picks_port=True,
        rendezvous=("--standalone", "--rdzv-backend", "PET_RDZV_BACKEND"),
        rendezvous_id=("--rdzv-id",),
        placement=(
            ("nodes", "--nnodes"),
            ("node_rank", "--node_rank"),
            ("master", "--master_addr"),
            ("port", "--master_port"),
            ("processes", "--nproc_per_node"),
        ),
        other_placement=_words("--standalone --rdzv-backend --rdzv-endpoint --rdzv-id --local-addr"),
        framework="torch",
        python_variable="PYTHON_EXEC",
    ),
    Launcher(
        ("deepspeed",),
        modules=("deepspeed.launcher.runner",),
        grammar=Grammar(
            switches=_words(
                "--module --no-python --no-local-rank --no-ssh --no-ssh-check --force-multi --save-pid "
                "--elastic-training --bind-cores-to-rank -q --quiet"
            ),
            valued=_words(
                "-H --hostfile -i --include -e --exclude --num-nodes --num-gpus --num-accelerators --node-rank "
                "--master-addr --master-port --launcher --launcher-args --bind-core-list --enable-each-rank-log"
            ),
            abbreviates=True,
        ),
        nodes=("--num-nodes",),
        processes=("--num-gpus", "--num-accelerators"),
        node_rank=("--node-rank",),
        has_automatic_rank=True,
        master=("--master-addr",),
        port=("--master-port",),
        default_port=29500,
        hosts=("--include", "-i"),
        more_hosts=("-H", "--hostfile", "-e", "--exclude"),
        default_hostfile="/job/hostfile",
        ignores_visible=_words("--include -i --exclude -e --num-gpus --num-accelerators --num-nodes"),
        framework="torch",
    ),
    Launcher(
        ("accelerate",),
        modules=("accelerate.commands.launch",),
        subcommand=("launch",),
        grammar=Grammar(
            switches=_words(
                "-m --module -q --quiet --cpu --multi-gpu --tpu --use-deepspeed --use-fsdp --use-megatron-lm "
                "--use-parallelism-config --no-python --debug --same-network --downcast-bf16 --enable-cpu-affinity "
                "--dynamo-use-dynamic --dynamo-use-fullgraph --dynamo-use-regional-compilation --tpu-cluster "
                "--no-tpu-cluster --tpu-use-sudo --fp8-use-autocast-during-eval"
            ),
            valued=("--config-file", "--log-dir", "--main-training-function", "--deepspeed-multinode-launcher"),
        ),
        nodes=("--num-machines",),
        world_size=("--num-processes",),
        node_rank=("--machine-rank",),
        master=("--main-process-ip",),
        port=("--main-process-port",),
        replaces_taken_port=True,
        rendezvous=("--rdzv-backend",),
        ignores_visible=("--gpu-ids",),
        may_start_one=True,
        config=("--config-file",),
        default_config=(
            "$HF_HOME/accelerate/default_config.yaml",
            "$XDG_CACHE_HOME/huggingface/accelerate/default_config.yaml",
            "$HOME/.cache/huggingface/accelerate/default_config.yaml",
        ),
        framework="torch",
    ),
    Launcher(
        ("fleetrun",),
        modules=("paddle.distributed.launch",),
        grammar=Grammar(valued=("--log-dir",)),
        nodes=("--nnodes", "PADDLE_NNODES"),
        processes=("--nproc-per-node", "PADDLE_NPROC_PER_NODE"),
        node_rank=("--rank", "PADDLE_RANK"),
        has_automatic_rank=True,
        master=("--master", "PADDLE_MASTER"),
        devices=("--devices", "--gpus", "--npus", "--xpus", "PADDLE_DEVICES"),
        more_hosts=("--ips", "PADDLE_IPS", "--master", "PADDLE_MASTER"),
        framework="paddle",
    ),
    Launcher(
        ("msrun",),
        processes=("--local-worker-num",),
        default_processes=8,
        world_size=("--worker-num",),
        node_rank=("--node-rank",),
        master=("--master-addr",),
        port=("--master-port",),
    ),
    _BY_VARIABLES._replace(programs=("swift",), distributed_commands=("pt", "sft", "rlhf", "infer")),
    _BY_VARIABLES._replace(programs=("megatron",)),
    _BY_VARIABLES._replace(programs=("llamafactory-cli",), distributed_commands=("train",), may_start_one=True),
    Launcher(("trl",), trains=True, distributed_commands=_words("sft dpo grpo kto rloo reward"), framework="torch"),
    Launcher(
        ("mpirun", "mpiexec", "horovodrun"),
        grammar=Grammar(
            switches=_words(
                "--allow-run-as-root -allow-run-as-root --oversubscribe -oversubscribe --tag-output -tag-output "
                "--verbose --report-bindings --use-hwthread-cpus --display-map -genvall -envall --gloo --mpi"
            ),
            pairs=_words("-mca --mca --gmca --prtemca -genv -env"),
        ),
        exports=("-x", "-genv", "-env"),
        chdir=("-wdir", "--wdir", "-wd"),
        processes=_words("-npernode --npernode -N -ppn --ppn -perhost"),
        world_size=_words("-np --np -n --n -c --num-proc"),
        master=("MASTER_ADDR",),
        port=("MASTER_PORT",),
        hosts=_words("-H --host -host --hosts -hosts"),
        more_hosts=_words(
            "--hostfile -hostfile --machinefile -machinefile -f --map-by -map-by --rankfile -rf "
            "PBS_NODEFILE LSB_HOSTS LSB_MCPU_HOSTS PE_HOSTFILE"
        ),
        finds_hosts=True,
    ),
    SRUN,
    Launcher(
        ("ray",),
        Kind.SCHEDULER,
        subcommand=("job", "submit"),
        grammar=Grammar(switches=("--no-wait", "-v", "--verbose")),
        exports=("--runtime-env-json",),
        runs_elsewhere=True,
    ),
    _ENVIRONMENT._replace(
        programs=("uv",),
        grammar=Grammar(
            switches=_words(
                "-m --module --frozen --locked --no-sync --active --isolated --no-project --all-extras --no-dev "
                "--offline --no-cache --script -s -q --quiet -v --verbose"
            ),
            valued=_words("-p --python --with --extra --group --package --project"),
        ),
        chdir=("--directory",),
    ),
    _ENVIRONMENT._replace(
        programs=("poetry", "pixi"),
        grammar=Grammar(switches=("--frozen", "--locked", "-q", "-v"), valued=("-e", "--environment")),
        chdir=("-C", "--directory"),
    ),
    _ENVIRONMENT._replace(
        programs=("conda", "mamba", "micromamba"),
        grammar=Grammar(switches=("--no-capture-output", "--live-stream", "-s", "-v"), valued=("-n", "--name", "-p")),
        chdir=("--cwd",),
    ),
    SHELL,
    Launcher(("env",), Kind.WRAPPER, grammar=Grammar(switches=("-i", "--ignore-environment")), chdir=("-C", "--chdir")),
    Launcher(("timeout",), Kind.WRAPPER, grammar=Grammar(("--preserve-status", "--foreground", "-v")), operands=1),
    Launcher(("taskset",), Kind.WRAPPER, grammar=Grammar(only_listed_take_values=True), operands=1),
    Launcher(("nice", "stdbuf", "numactl"), Kind.WRAPPER, grammar=Grammar(("-l", "--localalloc"), attaches=True)),
    Launcher(
        ("nohup", "setsid", "time", "exec", "command"),
        Kind.WRAPPER,
        grammar=Grammar(valued=("-o", "--output", "--format"), only_listed_take_values=True),
    ),
)
_BY_PROGRAM = {program: row for row in LAUNCHERS for program in row.programs}
_BY_MODULE = {module: row for row in LAUNCHERS for module in row.modules}


def launcher_named(word: str) -> Launcher | None:
    """By its name or its path."""
    name = os.path.basename(word)
    return PYTHON if re.fullmatch(r"python[0-9.]*", name) else _BY_PROGRAM.get(name)


def launcher_of_module(module: str) -> Launcher | None:
    return _BY_MODULE.get(module)
