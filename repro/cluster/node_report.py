"""What a node tells node 0 of its launch, and reading that back."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from repro.check.nodes import Node, check_nodes
from repro.cluster.signed import BadMessage
from repro.errors import ReproError
from repro.launch.configs.snapshot import snapshot
from repro.launch.job import Job
from repro.plan import Launch, Plan
from repro.plan.json_form import from_document, to_document
from repro.provenance.code import version_in
from repro.provenance.of_a_launch import python_facts


def report_of(launch: Launch, job: Job, secrets: set[str], workdir: Path) -> dict[str, Any]:
    plan = Plan("", (replace(launch, configs=snapshot(job)),), secrets=tuple(secrets), workdir=str(workdir))
    return {
        "plan": to_document(plan, {}),
        "code": version_in(launch.cwd),
        "packages": python_facts(job).get("packages"),
    }


def node_from(host: str, report: Any) -> Node:
    try:
        node = Node(host, from_document(report["plan"]), report["code"], report["packages"])
        # from_document leaves most types unchecked. A wrong one must fail here, and not among all the nodes.
        list(check_nodes([node]))
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, ReproError):
        raise BadMessage from None
    versions = [node.code, *(node.packages or {}).values()]
    if len(node.plan.launches) != 1 or not all(isinstance(version, str | None) for version in versions):
        raise BadMessage
    return node
