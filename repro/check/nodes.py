"""What the nodes of one job must agree on."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from repro.check.findings import WARNING, Finding, found
from repro.launch.argv import plain_name
from repro.launch.job import Job, is_loopback, job_of
from repro.launch.plans import main_launch
from repro.launch.roles import OUTPUTS, Role, role_of
from repro.launch.settings import lookup_name
from repro.messages import counted, some
from repro.plan import Launch, Plan
from repro.plan.portable import portable
from repro.provenance.training_packages import must_agree

_OWN_TO_A_NODE = (
    "node_rank",
    "rank",
    "local_rank",
    "machine_rank",
    "gpus",
    "gpu",
    "gpu_ids",
    "device",
    "main_process_ip",
)
_MOST_NAMED = 8


class Node(NamedTuple):
    name: str
    plan: Plan
    # Known only for a node that ran, or is about to.
    code: str | None = None
    packages: Mapping[str, str] | None = None


def check_nodes(nodes: Sequence[Node]) -> Iterator[Finding]:
    launches = {node.name: launch for node in nodes if (launch := main_launch(portable(node.plan)))}
    jobs = {name: _job(launch) for name, launch in launches.items()}
    settings = {name: _settings(job) for name, job in jobs.items()}
    if all(launch.configs is not None for launch in launches.values()):
        for name, launch in launches.items():
            settings[name] |= _config_values(launch)
    # Node 0 may call itself localhost.
    for name, job in jobs.items():
        if job.node_rank == 0 and is_loopback(job.master or "localhost") and len(jobs) > 1:
            settings[name]["the master"] = next(other["the master"] for key, other in settings.items() if key != name)
    for what, told in _differences(settings):
        # Nodes may write to disks of their own, and name the run by their own clocks.
        is_harmless = role_of(what.rpartition(" ")[2]) in (*OUTPUTS, Role.SCRATCH, Role.LABEL)
        yield found("nodes-disagree", f"{what} differs: {told}", severity=WARNING if is_harmless else None)
    for _, told in _differences({node.name: {"code": node.code} for node in nodes if node.code}):
        yield found("nodes-disagree", f"the code differs: {told}", fix="check out the same commit on every node")
    for name, told in _differences({node.name: node.packages for node in nodes if node.packages}):
        severity = None if must_agree(name) else WARNING
        yield found("nodes-disagree", f"the package {name} differs: {told}", severity=severity)
    yield from _ranks(jobs)


def _settings(job: Job) -> dict[str, str]:
    shape = {
        "the number of nodes": job.nodes,
        "the master": job.master,
        "the port": job.port or job.launcher.default_port,
    }
    shape |= {"the world size": job.world_size if job.setting("world_size") else None, "the trainer": job.trainer}
    shape |= {"the rendezvous id": job.options.text(*job.launcher.rendezvous_id)}
    typed = (one for one in job.settings.effective() if one.origin in ("flag", "key"))
    flags = {plain_name(one.name): one.value or "(present)" for one in typed if not _is_own_to_a_node(one.name)}
    return {name: "(absent)" if value is None else str(value) for name, value in shape.items()} | flags


def _job(launch: Launch) -> Job:
    """With the node's own configs, and not those of this machine."""
    texts = {config.path: json.dumps(dict(config.values or ())).encode() for config in launch.configs or ()}
    return job_of(replace(launch, traced_files=tuple(texts.items())), {})


def _config_values(launch: Launch) -> dict[str, str]:
    """By what names each file, since a node may have its launcher's config under a name of its own."""
    pairs = ((config.named_by, *pair) for config in launch.configs or () for pair in config.values or ())
    return {f"{label}: {key}": value for label, key, value in pairs if not _is_own_to_a_node(key)}


def _is_own_to_a_node(name: str) -> bool:
    return lookup_name(name) in _OWN_TO_A_NODE


def _differences(values: Mapping[str, Mapping[str, str | None]]) -> Iterator[tuple[str, str]]:
    for key in dict.fromkeys(key for own in values.values() for key in own):
        holders = defaultdict(list)
        for name, own in values.items():
            holders[own.get(key, "(absent)")].append(name)
        if len(holders) > 1:
            yield (
                key,
                "; ".join(
                    f"{value} on {some(names, _MOST_NAMED)}" for value, names in list(holders.items())[:_MOST_NAMED]
                ),
            )


def _ranks(jobs: Mapping[str, Job]) -> Iterator[Finding]:
    holders = defaultdict(list)
    for name, job in jobs.items():
        if job.node_rank is not None:
            holders[job.node_rank].append(name)
    for rank, names in holders.items():
        if len(names) > 1:
            yield found("rank-repeated", f"{some(names, _MOST_NAMED)} all have the rank {rank}")
    counts = {job.nodes for job in jobs.values()}
    if len(counts) == 1 and (count := counts.pop()) and sum(map(len, holders.values())) == len(jobs):
        inside = [rank for rank in holders if 0 <= rank < count]
        absent = [rank for rank in range(min(count, len(inside) + _MOST_NAMED)) if rank not in holders]
        if absent:
            message = f"of {count} nodes, none has the rank {some(absent, _MOST_NAMED, count - len(inside))}"
            yield found("rank-absent", message)
        for rank in holders.keys() - inside:
            message = f"{some(holders[rank], _MOST_NAMED)} has the rank {rank}, in a job of {counted(count, 'node')}"
            yield found("rank-out-of-range", message)
