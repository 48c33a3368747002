"""Faults in a job's nodes, ranks and processes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from repro.check.findings import Finding, found
from repro.compat.numbers import as_number
from repro.devices.kinds import KINDS
from repro.launch.job import Job, is_loopback
from repro.launch.launchers import PYTHON, SRUN, Kind
from repro.launch.sbatch import devices_asked
from repro.launch.settings import Setting
from repro.messages import counted

VISIBLE_LISTS = tuple(kind.visible_variable for kind in KINDS.values() if kind.visible_variable)


def listed_devices(variables: Mapping[str, str]) -> tuple[list[str], str] | None:
    """The ids and the name of the longest list. An empty one asks for the CPU, and does not count."""
    texts = {name: re.split(r"(?:^|,)\s*(?:-[0-9]|NoDevFiles)", variables.get(name, ""))[0] for name in VISIBLE_LISTS}
    lists = [(list(dict.fromkeys(text.replace(",", " ").split())), name) for name, text in texts.items()]
    ids, name = max(lists, key=lambda one: len(one[0]))
    return (ids, name) if ids and "$" not in variables[name] else None


def hides_every_gpu(job: Job) -> bool:
    return job.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def runs_on_cpu(job: Job) -> bool:
    settings = job.settings
    said = (job.environ.get("REPRO_SMOKE_DEVICE"), settings.text("trainer.device", "trainer.accelerator", "--device"))
    backend = settings.text("--backend", "--dist-backend", "--distributed-backend", "--ddp-backend")
    is_told = job.options.is_on("--cpu", "use_cpu") or job.options.text("distributed_type") == "MULTI_CPU"
    return "cpu" in said or backend == "gloo" or is_told or settings.is_on("--use-cpu") or settings.is_on("--no-cuda")


def process_setting(job: Job) -> Setting | None:
    return job.setting("processes") or job.setting("devices") or job.setting("world_size")


def needs_a_device_each(job: Job) -> bool:
    """srun and mpirun start any program, whose processes may share a device or use none."""
    is_for_training = job.launcher is not PYTHON and not job.launcher.finds_hosts
    return (is_for_training or job.is_recognised) and not job.is_shape_assumed


def too_many_processes(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    available = _available_devices(job, variables)
    if not available or not job.processes or job.processes <= available[0] or runs_on_cpu(job):
        return
    count, source = available
    setting = process_setting(job)
    name = setting.spelling if setting else job.launcher.name
    is_distributed = job.options.find("distributed_type", "--multi-gpu") or job.environ.get("FORCE_TORCHRUN")
    may_start_one = count == 1 and job.launcher.may_start_one and not is_distributed
    yield found(
        "too-many-processes",
        f"{name} starts {job.processes} processes on this node, and {source} lists {counted(count, 'device')}",
        setting,
        is_sure=needs_a_device_each(job) and not may_start_one,
    )


def _available_devices(job: Job, variables: Mapping[str, str]) -> tuple[int, str] | None:
    if choice := job.device_choice:
        return (len(choice.ids), choice.setting.spelling) if choice.ids else None
    # Ray's workers do not inherit the list.
    if listed := listed_devices(job.command.handed_on if job.runs_elsewhere else variables):
        return len(listed[0]), listed[1]
    asked = devices_asked(job.srun, "--gres", "--gpus-per-node")
    return (asked[0], "srun") if asked else None


def devices_ignored(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    choice, listed = job.device_choice, listed_devices(variables)
    if choice and listed and not (choice.ids and set(choice.ids) <= set(listed[0])):
        name, taken = listed[1], f"the devices {','.join(choice.ids)}" if choice.ids else "devices of its own choice"
        message = (
            f"with {choice.setting.spelling}, {job.launcher.name} ignores {name}={variables[name]}, and takes {taken}"
        )
        yield found("devices-ignored", message, choice.setting)


def rank_out_of_range(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    about: Setting | str | None = job.setting("node_rank")
    rank, count, unit = job.node_rank, job.nodes, "node"
    # Where it is told of no other node, a launcher with no default rank ignores the one that it is given.
    is_sure = job.launcher.default_node_rank is not None or (count or 0) > 1
    if job.launcher is PYTHON:
        about, unit, is_sure = "RANK", "process", job.is_recognised
        rank, count = as_number(variables.get("RANK")), as_number(variables.get("WORLD_SIZE"))
    if rank is not None and count is not None and count > 0 and not 0 <= rank < count:
        name = about.spelling if isinstance(about, Setting) else about
        message = f"{name} is {rank}, and a job of {counted(count, unit)} has the ranks 0 to {count - 1}"
        yield found("rank-out-of-range", message, about, is_sure=is_sure)


def launcher_repeated(job: Job) -> Iterator[Finding]:
    """A task with devices of its own may rightly have a launcher of its own."""
    nodes = job.srun.number(*SRUN.nodes)
    tasks = job.srun.number(*SRUN.processes) or (nodes and (job.srun_tasks or 0) // nodes) or 1
    starts_ranks = job.launcher.kind is Kind.RANKS and not (job.launcher.trains or job.launcher.finds_hosts)
    if tasks > 1 and starts_ranks and job.processes != 1 and not job.srun.find("--gpus-per-task", "--gpu-bind"):
        each = f" of {job.processes} processes each" if job.processes else ""
        yield found(
            "too-many-processes",
            f"srun starts {tasks} tasks on each node, and so {tasks} times {job.launcher.name}{each}",
            is_sure=False,
            consequence="they share the node's devices, or the job hangs at the rendezvous",
            fix="ask for --ntasks-per-node=1, or let srun start the trainer with no launcher",
        )


def rank_repeated(job: Job) -> Iterator[Finding]:
    tasks, setting = job.srun_tasks or 1, job.setting("node_rank")
    if tasks < 2 or (job.nodes or 1) < 2 or job.node_rank is None:
        return
    rank = f"{setting.spelling} {job.node_rank}" if setting else "the default rank, 0"
    # The text of `bash -c` may source a file that sets the variable.
    is_sure = not job.command.body or (setting is not None and setting.origin == "flag")
    yield found(
        "rank-repeated",
        f"srun starts this line {tasks} times, each with {rank}",
        setting,
        is_sure=is_sure,
        fix="let each task read its own, as in srun bash -c '... $SLURM_NODEID ...' with single quotes",
    )


def loopback_master(job: Job) -> Iterator[Finding]:
    nodes, master = job.setting("nodes"), job.setting("master")
    may_be_alone = nodes and nodes.value.startswith("1:")
    if not job.nodes or job.nodes < 2 or may_be_alone:
        return
    if master and job.master and is_loopback(job.master):
        yield found("loopback-master", f"{master.spelling} is {job.master}, in a job of {job.nodes} nodes", master)
    elif not master and job.launcher.is_master_local:
        is_unread = "MASTER_ADDR" in job.environ
        fix = f"pass --master_addr, since {job.launcher.name} does not read MASTER_ADDR" if is_unread else None
        yield found("loopback-master", f"a job of {job.nodes} nodes names no master, so it is this host", fix=fix)


def impossible_port(job: Job) -> Iterator[Finding]:
    if job.port is not None and not 0 <= job.port <= 65535:
        message, about = f"the port {job.port} is not from 0 to 65535", job.setting("port") or job.setting("master")
        is_sure = job.launcher is not PYTHON or job.is_recognised
        yield found("value-range", message, about, is_sure=is_sure, consequence="the launcher fails or hangs")
