"""Whether two steps that gave different results had different data or random numbers, so that this says nothing."""

from __future__ import annotations

from collections import Counter

from repro.analysis.distances import of_summaries
from repro.analysis.merged_ranks import WholeStep, added, summed
from repro.probe.random_states import TOLD

_ORDER_ADVICE = "give both the same global batch and the same order, or switch shuffling off"
# The padding's own value, and that of ignored labels.
_PADDING_BUCKETS = 2


class Samples:
    """The indices that each run's loaders have given so far."""

    def __init__(self) -> None:
        self._sides: tuple[Counter[int], Counter[int]] = (Counter(), Counter())

    def add(self, a: WholeStep, b: WholeStep) -> None:
        for side, step in zip(self._sides, (a, b), strict=True):
            side.update(index for rank in step.inputs for batch in rank.samples for index in batch)

    @property
    def are_alike(self) -> bool | None:
        """One may have read further ahead. None where a run has no loader with indices."""
        a, b = self._sides
        return a <= b or b <= a if a and b else None


def why_incomparable(
    a: WholeStep, b: WholeStep, samples: Samples, tolerance: float, is_same_device: bool
) -> str | None:
    """`tolerance` is for inputs that one side has rounded."""
    if not repeats_on_each_rank(a) and not repeats_on_each_rank(b) and (told := _other_data(a, b, samples, tolerance)):
        return told
    drawn = sorted({name for step in (a, b) for rank in step.inputs for name in rank.draws.get("model", ())})
    draws = [
        [(rank.calls, rank.states.get("model", {}).get(name)) for rank in step.inputs for name in drawn]
        for step in (a, b)
    ]
    if drawn and not (is_same_device and draws[0] == draws[1]):
        told = f"the model draws on {TOLD[drawn[0]]}, as dropout does, and gets other numbers in each launch"
        return f"{told}; set dropout to 0 in both"
    return None


def repeats_on_each_rank(step: WholeStep) -> bool:
    """Ranks that share out the model, and not the data, rightly do."""
    digests = {rank.digest for rank in step.inputs}
    return len(step.inputs) > 1 and not step.is_model_split and len(digests) == 1 and None not in digests


def _other_data(a: WholeStep, b: WholeStep, samples: Samples, tolerance: float) -> str | None:
    # Which ranks share a batch is not known.
    if a.is_model_split or b.is_model_split:
        return None
    if not (a.has_all_ranks and b.has_all_ranks) or (are_alike := _are_inputs_alike(a, b, tolerance)):
        return None
    rows = [sum(rank.rows for rank in step.inputs) for step in (a, b)]
    if all(rows) and rows[0] != rows[1]:
        return f"step {a.number} has {rows[0]} samples in one launch and {rows[1]} in the other; {_ORDER_ADVICE}"
    if samples.are_alike:
        is_padded_alike = [rank.shapes for rank in a.inputs[:1]] == [rank.shapes for rank in b.inputs[:1]]
        is_random = any("data" in rank.draws or rank.loader.workers for step in (a, b) for rank in step.inputs)
        if are_alike is False and is_padded_alike and is_random:
            return f"the samples of step {a.number} are changed at random, as by augmentation; switch that off in both"
        return None
    if are_alike is None and samples.are_alike is None:
        return None
    return f"the launches have the data in another order, so that step {a.number} has other samples; {_ORDER_ADVICE}"


def _are_inputs_alike(a: WholeStep, b: WholeStep, tolerance: float) -> bool | None:
    """None where no call of the model was seen."""
    floats = [summed(rank.floats for rank in step.inputs) for step in (a, b)]
    integers = [added(rank.integers for rank in step.inputs if rank.integers) for step in (a, b)]
    if not (all(floats) or all(integers)):
        return None
    if floats[0] and floats[1] and of_summaries(floats[0], floats[1]) > tolerance:
        return False
    changed = sum(x != y for x, y in zip(*integers, strict=False))
    return changed <= (_PADDING_BUCKETS if sum(integers[0]) != sum(integers[1]) else 0)
