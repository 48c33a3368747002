"""Data-parallel ranks with the same samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

from repro.analysis.rules.finding import Finding, NotApplicable
from repro.analysis.rules.observed import Observed
from repro.probe.schema import Inputs

_LEAST_STEPS = 3
# A model may be given a little less than a batch has, as with shifted labels.
_MOST_OF_A_BATCH = 0.75


def find(observed: Observed) -> Finding | None:
    if len(observed.ranks) < 2:
        raise NotApplicable("one rank trained")
    places = _data_ranks(observed)
    for a, b in combinations(observed.ranks, 2):
        if places[a.stream.rank] == places[b.stream.rank]:
            continue
        pairs = [
            (x, y) for (_, x), (_, y) in zip(observed.inputs_of(a), observed.inputs_of(b), strict=False) if x.calls
        ]
        if evidence := _sameness(pairs):
            return Finding(
                f"ranks {a.stream.rank} and {b.stream.rank} train on the same samples, so more ranks add no data",
                "give the loader a DistributedSampler with this rank and the world size, "
                "or seed the data with the rank",
                f"{evidence} in each of {len(pairs)} steps",
                step=1,
                rank=b.stream.rank,
            )
    return None


def _data_ranks(observed: Observed) -> dict[int, int]:
    """Where no wrapper declares it, ranks with one whole model are data-parallel."""
    firsts = list({history.rank: history for history in reversed(observed.histories)}.values())
    if all(one.model.data_rank is not None for one in firsts):
        return {one.rank: one.model.data_rank or 0 for one in firsts}
    is_split = any(tensor.is_shard for one in firsts for tensor in one.model.parameters)
    if is_split or any(one.first_values() != firsts[0].first_values() for one in firsts):
        raise NotApplicable("the ranks split the model, and which of them share a batch is not known")
    return {one.rank: one.rank for one in firsts}


def _sameness(pairs: Sequence[tuple[Inputs, Inputs]]) -> str | None:
    """Synthetic data that never changes is the same everywhere on purpose."""
    if len(pairs) >= _LEAST_STEPS and all(x.digest == y.digest for x, y in pairs):
        return "the model gets the same inputs on both" if len({x.digest for x, _ in pairs}) > 1 else None
    loaded = [(x, y) for x, y in pairs if x.batches and y.batches]
    if len(loaded) < _LEAST_STEPS or not all(x.samples and x.samples == y.samples and _is_whole(x) for x, y in loaded):
        return None
    # Each rank may have a data set of its own, with the same indices.
    for at in range(min(len(one.batches[-1].tensors) for pair in loaded for one in pair)):
        own = [(x.batches[-1].tensors[at], y.batches[-1].tensors[at]) for x, y in loaded]
        if all(x == y for x, y in own) and len(set(own)) > 1:
            return "both load the same indices, and one of the batch's tensors is the same"
    return None


def _is_whole(inputs: Inputs) -> bool:
    """A trainer may load the whole batch on each rank, and slice it."""
    return inputs.size >= _MOST_OF_A_BATCH * sum(math.prod(batch.shapes[0]) for batch in inputs.batches if batch.shapes)
