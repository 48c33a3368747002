"""What the nodes of one job must agree on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from repro.check.findings import WARNING, Finding, found
from repro.messages import some
from repro.plan import Plan
from repro.plan.job import Job, is_loopback, job_of, main_launch
from repro.plan.paths import outputs
from repro.plan.portable import portable
from repro.record.stack import must_agree

_OWN_TO_A_NODE = ("--node-rank", "--rank", "--local-rank", "--machine-rank", "--gpus", "--gpu", "--device")
_MOST_NAMED = 8


class Node(NamedTuple):
    name: str
    plan: Plan
    # Known only for a node that ran, or is about to.
    code: str | None = None
    packages: Mapping[str, str] | None = None


def check_nodes(nodes: Sequence[Node]) -> Iterator[Finding]:
    jobs = {node.name: job_of(launch, {}) for node in nodes if (launch := main_launch(portable(node.plan)))}
    settings = {name: _settings(job) for name, job in jobs.items()}
    # Node 0 may call itself localhost.
    for name, job in jobs.items():
        if job.node_rank == 0 and is_loopback(job.master or "localhost") and len(jobs) > 1:
            settings[name]["the master"] = next(other["the master"] for key, other in settings.items() if key != name)
    places = {argument.name for job in jobs.values() for argument in outputs(job)}
    for what, told in _differences(settings):
        # Nodes may write to disks of their own, and name the run by their own clocks.
        is_harmless = what in places or re.search(r"(run|exp|experiment|job)[-_]name$", what)
        yield found("nodes-disagree", f"{what} differs: {told}", severity=WARNING if is_harmless else None)
    for _, told in _differences({node.name: {"code": node.code} for node in nodes if node.code}):
        yield found("nodes-disagree", f"the code differs: {told}", fix="check out the same commit on every node")
    for name, told in _differences({node.name: node.packages for node in nodes if node.packages}):
        severity = None if must_agree(name) else WARNING
        yield found("nodes-disagree", f"the package {name} differs: {told}", severity=severity)
    yield from _ranks(jobs)


def _settings(job: Job) -> dict[str, str]:
    shape = {"the number of nodes": job.nodes, "the master": job.master, "the port": job.port or job.facts.default_port}
    shape |= {"the world size": job.world_size if job.setting("world_size") else None, "the trainer": job.trainer}
    shape |= {"the rendezvous id": job.options.text("--rdzv-id")}
    flags = {a.name: a.value or "(present)" for a in job.arguments.effective() if a.name not in _OWN_TO_A_NODE}
    return {name: "(absent)" if value is None else str(value) for name, value in shape.items()} | flags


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
            message = f"{some(holders[rank], _MOST_NAMED)} has the rank {rank}, in a job of {count} node(s)"
            yield found("rank-out-of-range", message)
