"""A step of a run with `--probe modules`, put together from all its ranks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from repro.probe.sketches import unpacked
from repro.record.model import Run
from repro.record.probe_output import Event
from repro.record.probed import main_stream, streams_of, values_in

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


def summed(events: Iterable[Event | None]) -> Summary | None:
    if not (given := [event for event in events if event]):
        return None
    count, squares = (sum(event[name] for event in given) for name in ("count", "squares"))
    return Summary(count, squares, added(unpacked(event["sketch"]) for event in given))


class WholeStep:
    def __init__(self, ranks: Sequence[Event], world: int) -> None:
        self.ranks, self.number, self.rates = ranks, ranks[0]["step"], ranks[0]["lr"]
        self.has_all_ranks = len(ranks) >= world
        self.inputs: list[Event] = [rank["inputs"] for rank in ranks]
        self.is_skipped = any(rank.get("is_skipped") for rank in ranks)
        self.is_model_split = any(rank["values"].get("is_model_split") for rank in ranks)
        self.formats = {name for rank in ranks for name in rank["values"]["formats"]}

    @property
    def loss(self) -> float | None:
        """The mean of the ranks', as their gradients are averaged. Of a pipeline, only the last stage has one."""
        losses = [sum(rank["loss"]) for rank in self.ranks if rank["loss"]]
        return sum(losses) / len(losses) if losses and self.has_all_ranks else None

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Return those of which every shard is here."""
        whole = {name: _whole(list(shards.values())) for name, shards in self._shards.items()}
        return {name: tensor for name, tensor in whole.items() if tensor}

    @cached_property
    def _shards(self) -> dict[str, dict[str, list[Event]]]:
        """By name and place, each rank's copy. What only seems to be a copy is another tensor, named by its rank."""
        shards: dict[str, dict[str, list[Event]]] = {}
        for number, rank in enumerate(self.ranks):
            for name, shard in rank["values"]["tensors"].items():
                if "before" not in shard:
                    continue
                copies = shards.setdefault(name, {}).setdefault(shard["place"], [])
                if not copies or _is_a_copy(shard, copies[0]):
                    copies.append(shard)
                else:
                    shards[f"{name} of rank {number}"] = {shard["place"]: [shard]}
        return shards

    @property
    def names(self) -> set[str]:
        unread = (name for rank in self.ranks for name in rank["values"].get("unread", ()))
        return {*self._shards, *unread}

    @property
    def unaveraged(self) -> str | None:
        """A tensor that two ranks hold alike, and have different gradients of."""
        first: dict[tuple[str, str, Any], Any] = {}
        for rank in self.ranks:
            for name, shard in rank["values"]["tensors"].items():
                if "before" not in shard:
                    continue
                gradient = shard.get("gradient")
                if first.setdefault((name, _place_of(shard, "gradient"), shard["before"]), gradient) != gradient:
                    return str(name)
        return None

    def modules(self, kind: str) -> dict[str, Summary]:
        """`kind` is "output" or "gradient"."""
        events: dict[str, list[Event]] = {}
        for rank in self.ranks if self.has_all_ranks else ():
            for name, module in rank["values"]["modules"].items():
                events.setdefault(name, []).append(module.get(kind))
        factor = 1 / len(self.ranks) if kind == "gradient" else 1
        return {name: summary.times(factor) for name, own in events.items() if (summary := summed(own))}


def _place_of(shard: Event, kind: str) -> str:
    return str(shard.get(f"{kind}_place", shard["place"]))


def _is_a_copy(a: Event, b: Event) -> bool:
    """Under sequence parallelism, two copies of a weight each have one term of its gradient."""
    is_another_term = _place_of(a, "gradient") != _place_of(b, "gradient")
    return a["before"] == b["before"] and (is_another_term or a.get("gradient") == b.get("gradient"))


def _whole(places: list[list[Event]]) -> Tensor | None:
    first, shards = places[0][0], [shard for copies in places for shard in copies]
    if sum(copies[0]["held"] for copies in places) != first["size"]:
        return None
    parts = {}
    for kind in (kind for kind in _KINDS if all(kind in shard for shard in shards)):
        distinct = {_place_of(shard, kind): shard[kind] for shard in reversed(shards)}
        parts[kind] = added(map(unpacked, distinct.values()))
    return Tensor(first["size"], first["format"], parts)


def whole_steps(run: Run) -> Iterator[WholeStep]:
    """Of the launch that trained longest."""
    main = main_stream(run.first) or {}
    streams = {
        stream["rank"]: (node, stream)
        for node in reversed(run.nodes)
        for stream in reversed(streams_of(node))
        if stream["launch"] == main.get("launch")
    }
    for ranks in zip(*(values_in(*streams[rank]) for rank in sorted(streams)), strict=False):
        yield WholeStep(ranks, main["world"])
