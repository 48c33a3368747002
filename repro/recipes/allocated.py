"""Filling a recipe's missing options from the allocation that it runs in."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from repro import messages
from repro.compat.allocation import allocation_of
from repro.recipes.kit.options import Option


def allocated_texts(
    specs: Sequence[Option], texts: Mapping[str, str], given: Container[str], environ: Mapping[str, str]
) -> dict[str, str]:
    """For the variables that are not `given`. A caller who describes another job keeps all of it."""
    allocation, variables = allocation_of(environ), {spec.name: spec.variable for spec in specs}
    nodes = variables.get("nnodes") or variables.get("num_nodes")
    if not allocation or not nodes:
        return {}
    is_another_size = nodes in given and texts[nodes].strip() != str(allocation.nodes)
    if is_another_size or (allocation.nodes == 1 and variables.get("node_rank", "") in given):
        return {}
    if allocation.nodes > 1 and not allocation.is_spread and nodes not in given:
        messages.warn(f"this is node 0 of the {allocation.nodes} that Slurm gave; start it on each, with srun")
    master = allocation.master if allocation.nodes > 1 else "127.0.0.1"
    values = {"node_rank": allocation.rank, "master_addr": master, "master_port": allocation.port}
    filled = {
        nodes: allocation.nodes,
        **{variables[name]: value for name, value in values.items() if name in variables},
    }
    return {variable: str(value) for variable, value in filled.items() if variable not in given}
