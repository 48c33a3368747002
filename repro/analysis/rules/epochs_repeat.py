"""A shuffling sampler's indices, the same in two epochs."""

from __future__ import annotations

from itertools import pairwise

from repro.analysis.rules.finding import Finding, NotApplicable
from repro.analysis.rules.observed import Observed
from repro.messages import some
from repro.probe.schema import Inputs

# So many indices have the same order by chance once in 40,000 times.
_LEAST_INDICES = 8
_FIX = (
    "call `sampler.set_epoch(epoch)` at the start of each epoch; "
    "and do not give the sampler's generator, or torch's, the same seed again"
)
Epoch = list[tuple[int, Inputs]]


def find(observed: Observed) -> Finding | None:
    observed.require_torch()
    rank = observed.first_rank
    epochs: list[Epoch] = []
    for step, inputs in observed.inputs_of(rank):
        if inputs.samples and inputs.begins_an_epoch:
            epochs.append([])
        if inputs.samples and epochs:
            epochs[-1].append((step, inputs))
    # A validation comes before one step only.
    epochs = [epoch for epoch in epochs if len(epoch) > 1 and _is_shuffled(epoch[0][1])]
    if len(epochs) < 2:
        raise NotApplicable("no shuffling loader began a second epoch")
    for a, b in pairwise(epochs):
        x, y = _indices(a), _indices(b)
        shared = x[: len(y)]
        is_one_loader = a[0][1].loader.number == b[0][1].loader.number or a[0][1].batches == b[0][1].batches
        if is_one_loader and shared == y[: len(x)] != sorted(shared) and len(set(shared)) >= _LEAST_INDICES:
            return Finding(
                "the loader shuffles, and yet gives each epoch the same order",
                _FIX,
                f"the epochs that begin at steps {a[0][0]} and {b[0][0]} both load {some(shared, 6)}",
                step=b[0][0],
                rank=rank.stream.rank,
            )
    return None


def _is_shuffled(inputs: Inputs) -> bool:
    return inputs.loader.is_shuffled or "sampler" in inputs.draws


def _indices(epoch: Epoch) -> list[int]:
    return [index for _, inputs in epoch for batch in inputs.samples for index in batch]
