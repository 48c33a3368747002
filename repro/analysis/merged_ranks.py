"""A step of a run with `--probe modules`, put together from all its ranks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

from repro.probe import schema
from repro.probe.schema import Inputs, Share, Values
from repro.probe.sketches import unpacked
from repro.record.model import Run
from repro.record.steps import Step
from repro.record.streams import main_stream, ranks_of

Vector = list[float]
_KINDS = ("gradient", "unclipped", "before", "after")


class Tensor(NamedTuple):
    size: int
    number_format: str
    # Sketches of its `gradient` and its `unclipped` one, and samples of its values `before` and `after` the step.
    parts: dict[str, Vector]


class Summary(NamedTuple):
    """Of all that passed one place."""

    count: int  # type: ignore[assignment]
    squares: float
    sketch: Vector

    def times(self, factor: float) -> Summary:
        return Summary(self.count, self.squares * factor**2, [value * factor for value in self.sketch])


def added(vectors: Iterable[Sequence[float]]) -> Vector:
    return [sum(values) for values in zip(*vectors, strict=True)]


def summed(summaries: Iterable[schema.Summary | None]) -> Summary | None:
    if not (given := [one for one in summaries if one]):
        return None
    sketch = added(unpacked(one.sketch) for one in given)
    return Summary(sum(one.count for one in given), sum(one.squares for one in given), sketch)


class WholeStep:
    def __init__(self, ranks: Sequence[Step], world: int) -> None:
        self.ranks, self.number, self.rates = ranks, ranks[0].number, ranks[0].rates
        self.has_all_ranks = len(ranks) >= world
        self.inputs = [rank.inputs or Inputs() for rank in ranks]
        self.values: list[Values] = [values for rank in ranks if (values := rank.values)]
        self.is_skipped = any(rank.is_skipped for rank in ranks)
        self.is_model_split = any(values.is_model_split for values in self.values)
        self.formats = {name for values in self.values for name in values.formats}

    @property
    def loss(self) -> float | None:
        """The mean of the ranks', as their gradients are averaged. Of a pipeline, only the last stage has one."""
        losses = [sum(rank.losses) for rank in self.ranks if rank.losses]
        return sum(losses) / len(losses) if losses and self.has_all_ranks else None

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Return those of which every shard is here."""
        whole = {name: _whole(list(shards.values())) for name, shards in self._shards.items()}
        return {name: tensor for name, tensor in whole.items() if tensor}

    @cached_property
    def _shards(self) -> dict[str, dict[str, list[Share]]]:
        """By name and place, each rank's copy. What only seems to be a copy is another tensor, named by its rank."""
        shards: dict[str, dict[str, list[Share]]] = {}
        for number, values in enumerate(self.values):
            for name, shard in values.tensors.items():
                if shard.before is None:
                    continue
                copies = shards.setdefault(name, {}).setdefault(shard.place, [])
                if not copies or _is_a_copy(shard, copies[0]):
                    copies.append(shard)
                else:
                    shards[f"{name} of rank {number}"] = {shard.place: [shard]}
        return shards

    @property
    def names(self) -> set[str]:
        return {*self._shards, *(name for values in self.values for name in values.unread)}

    @property
    def unaveraged(self) -> str | None:
        """A tensor that two ranks hold alike, and have different gradients of."""
        first: dict[tuple[str, str, str], str | None] = {}
        for name, shard in (pair for values in self.values for pair in values.tensors.items()):
            key = name, _place_of(shard, "gradient"), shard.before or ""
            if shard.before and first.setdefault(key, shard.gradient) != shard.gradient:
                return name
        return None

    def modules(self, kind: str) -> dict[str, Summary]:
        """`kind` is "output" or "gradient"."""
        every: dict[str, list[schema.Summary | None]] = {}
        for values in self.values if self.has_all_ranks else ():
            for name, passage in values.modules.items():
                every.setdefault(name, []).append(getattr(passage, kind))
        factor = 1 / len(self.ranks) if kind == "gradient" else 1
        return {name: summary.times(factor) for name, own in every.items() if (summary := summed(own))}

    def take_updates_from(self, later: WholeStep) -> None:
        """An update by hand shows only in the weights that the next step begins with."""
        for name, tensor in self.tensors.items():
            if "after" not in tensor.parts and name in later.tensors:
                tensor.parts["after"] = later.tensors[name].parts["before"]


def _place_of(shard: Share, kind: str) -> str:
    return getattr(shard, f"{kind}_place", None) or shard.place


def _is_a_copy(a: Share, b: Share) -> bool:
    """Under sequence parallelism, two copies of a weight each have one term of its gradient."""
    is_another_term = _place_of(a, "gradient") != _place_of(b, "gradient")
    return a.before == b.before and (is_another_term or a.gradient == b.gradient)


def _whole(places: list[list[Share]]) -> Tensor | None:
    first, shards = places[0][0], [shard for copies in places for shard in copies]
    if sum(copies[0].held for copies in places) != first.size:
        return None
    parts = {}
    for kind in (kind for kind in _KINDS if all(getattr(shard, kind) for shard in shards)):
        distinct = {_place_of(shard, kind): getattr(shard, kind) for shard in reversed(shards)}
        parts[kind] = added(map(unpacked, distinct.values()))
    return Tensor(first.size, first.format, parts)


def whole_steps(run: Run) -> Iterator[WholeStep]:
    """Give the first steps of the launch that trained longest."""
    if not (main := main_stream(run.first)):
        return
    ranks = {rank.stream.rank: rank for rank in reversed(ranks_of(run, main.launch))}
    streams = (takewhile(lambda step: step.values, ranks[number].steps()) for number in sorted(ranks))
    steps = (WholeStep(own, main.world) for own in zip(*streams, strict=False))
    for step, later in pairwise(chain(steps, [None])):
        if step and later and not step.ranks[0].has_optimizer:
            step.take_updates_from(later)
        if step:
            yield step
