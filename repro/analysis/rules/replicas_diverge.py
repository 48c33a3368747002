"""Weights that were equal across ranks, and parted."""

from __future__ import annotations

from collections.abc import Sequence

from repro.analysis.rules.finding import ERROR, WARNING, Finding, NotApplicable
from repro.analysis.rules.observed import History, Observed
from repro.messages import some

_FIX = (
    "call the DistributedDataParallel wrapper, and not the module inside it; leave `no_sync` before each step; "
    "and clip, scale and schedule alike on every rank"
)
_FIX_BY_HAND = "average every gradient over the ranks before the step, as DistributedDataParallel does"


def find(observed: Observed) -> Finding | None:
    if len(observed.ranks) < 2:
        raise NotApplicable("one rank trained")
    first, *_ = observed.histories
    for a in (one for one in observed.histories if one.rank == first.rank):
        for b in (one for one in observed.histories if one.rank != a.rank and one.model.number == a.model.number):
            if finding := _of_two(a, b):
                return finding
    return None


def _of_two(a: History, b: History) -> Finding | None:
    others = {tensor.name: tensor for tensor in b.model.parameters}
    began = [a.first_values(), b.first_values()]
    equal = [one for one in a.model.parameters if one.name in others and began[0][one.name] == began[1][one.name]]
    declared = [
        one.name for one in equal if one.replica_of is not None and one.replica_of == others[one.name].replica_of
    ]
    # Shards may start alike too, as biases of zero do, but not all of them.
    is_one_model = len(equal) == len(others) and not any(one.is_shard or one.replica_of is not None for one in equal)
    names = declared or [one.name for one in equal if is_one_model]
    parted = _parted_for_good(a, b, names)
    if not parted or "LocalSGD" in (a.model.optimizer or ""):
        return None
    step, tensors = min(parted.values()), list(parted)
    return Finding(
        f"the ranks train different models: {some(tensors, 3)} began equal on ranks {a.rank} and {b.rank}, and parted",
        _FIX if declared else _FIX_BY_HAND,
        f"{len(parted)} of {len(names)} replicated tensors differ from then to the last step",
        ERROR if declared else WARNING,
        step,
        b.rank,
        a.uses[0].signs.line,
        tensors,
    )


def _parted_for_good(a: History, b: History, names: Sequence[str]) -> dict[str, int]:
    """Local SGD lets them part, and averages them between two steps."""
    parted: dict[str, int] = {}
    met_again: set[str] = set()
    every = zip(
        a.uses, a.digests("initial"), b.digests("initial"), a.digests("parameter"), b.digests("parameter"), strict=False
    )
    for use, before_x, before_y, x, y in every:
        for name in names:
            if name in parted and (
                x.get(name) == y.get(name) or (before_x and before_x.get(name) == before_y.get(name))
            ):
                met_again.add(name)
            if x.get(name) != y.get(name):
                parted.setdefault(name, use.step)
    return {name: step for name, step in parted.items() if name not in met_again}
