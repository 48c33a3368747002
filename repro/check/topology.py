"""Faults in a job's nodes, ranks and processes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from repro.check.findings import Finding, found
from repro.devices.kinds import KINDS
from repro.plan.arguments import Arguments, as_number
from repro.plan.job import Job, is_loopback

VISIBLE_LISTS = tuple(kind.visible_variable for kind in KINDS.values() if kind.visible_variable)
_CARD = r"(gres[/:])?(gpu|npu|xpu|dcu|mlu)\b"


def listed_devices(variables: Mapping[str, str]) -> tuple[int, str] | None:
    """The length and the name of the longest list. An empty one asks for the CPU, and does not count."""
    lists = {name: re.split(r"(?:^|,)\s*(?:-[0-9]|NoDevFiles)", variables.get(name, ""))[0] for name in VISIBLE_LISTS}
    count, name = max((len(set(text.replace(",", " ").split())), name) for name, text in lists.items())
    return (count, name) if count else None


def devices_asked(options: Arguments, *names: str) -> tuple[int, str] | None:
    """How many the first of these options of Slurm's asks for, and its name. --gres names other resources too."""
    for option in filter(None, map(options.find, names)):
        entries = [entry for entry in option.value.split(",") if option.name != "--gres" or re.match(_CARD, entry)]
        counts = [as_number(entry.rpartition(":")[2]) or 0 for entry in entries]
        if counts and all(count > 0 for count in counts):
            return sum(counts), option.spelling
    return None


def hides_every_gpu(job: Job) -> bool:
    return job.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def runs_on_cpu(job: Job) -> bool:
    said = (job.environ.get("REPRO_SMOKE_DEVICE"), job.arguments.text("trainer.device", "--device"))
    backend = job.arguments.text("--backend", "--dist-backend", "--distributed-backend", "--ddp-backend")
    return (
        "cpu" in said
        or backend == "gloo"
        or job.options.is_on("--cpu")
        or job.arguments.is_on("--use-cpu", "--no-cuda")
    )


def process_setting(job: Job) -> str:
    named = job.setting("processes") or job.setting("devices") or job.setting("world_size")
    return named[0] if named else "trainer.n_gpus_per_node"


def too_many_processes(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    chosen = job.options.text("--gpu-ids") if job.launcher == "accelerate" else None
    listed = (chosen.count(",") + 1, "--gpu_ids") if chosen and chosen != "all" else listed_devices(variables)
    if not listed and (asked := devices_asked(job.carrier_options, "--gres", "--gpus-per-node")):
        listed = asked[0], "srun"
    # Ray's workers do not inherit the list.
    if (
        not listed
        or not job.processes
        or job.processes <= listed[0]
        or runs_on_cpu(job)
        or (job.carrier == "ray" and not job.handed_on)
    ):
        return
    count, name = listed
    yield found(
        "too-many-processes",
        f"{process_setting(job)} starts {job.processes} processes on this node, and {name} lists {count} device(s)",
        process_setting(job),
        consequence="deepspeed then ignores the list, and takes other devices" if job.launcher == "deepspeed" else None,
    )


def rank_out_of_range(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    name, rank, count, unit = (job.setting("node_rank") or ("",))[0], job.node_rank, job.nodes, "node(s)"
    if job.launcher == "python":
        name, unit = "RANK", "process(es)"
        rank, count = as_number(variables.get("RANK")), as_number(variables.get("WORLD_SIZE"))
    if rank is not None and count is not None and count > 0 and not 0 <= rank < count:
        message = f"{name} is {rank}, and a job of {count} {unit} has the ranks 0 to {count - 1}"
        yield found("rank-out-of-range", message, name)


def loopback_master(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    may_be_alone = (job.setting("nodes") or ("", ""))[1].startswith("1:")
    if not job.nodes or job.nodes < 2 or may_be_alone or not job.facts.master:
        return
    if job.master and is_loopback(job.master):
        name = (job.setting("master") or ("",))[0]
        yield found("loopback-master", f"{name} is {job.master}, in a job of {job.nodes} nodes", name)
    elif job.master is None and (job.launcher == "torchrun" or job.facts.trains):
        fix = "pass --master_addr, since torchrun does not read MASTER_ADDR" if "MASTER_ADDR" in variables else None
        yield found("loopback-master", f"a job of {job.nodes} nodes names no master, so it is this host", fix=fix)


def impossible_port(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    if job.port is not None and not 0 <= job.port <= 65535:
        name = (job.setting("port") or job.setting("master") or ("",))[0]
        message = f"the port {job.port} is not from 0 to 65535"
        yield found("value-range", message, name, consequence="the launcher fails or hangs")
