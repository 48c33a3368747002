"""What the rules look at: the first steps of each rank of the launch that trained longest."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from repro.analysis.rules.finding import NotApplicable
from repro.probe.schema import ABSENT, Inputs, Line, Model, Signs, State, Tensor
from repro.record.model import Run
from repro.record.steps import Step
from repro.record.streams import Rank, main_stream, ranks_of

MOST_STEPS, _MOST_RANKS = 2000, 16


class Use(NamedTuple):
    """One update of a model."""

    step: int
    rates: Sequence[float]
    state: State
    signs: Signs

    @property
    def can_move(self) -> bool:
        """A rate on a device is not known."""
        return not self.state.is_skipped and (not self.rates or max(self.rates) > 0)


class History(NamedTuple):
    """All the updates that one optimizer made on one rank."""

    rank: int
    model: Model
    uses: Sequence[Use]

    def digests(self, kind: str) -> Iterator[dict[str, str]]:
        """Give, for each update, a field of its `State` by the parameters' names."""
        names = [tensor.name for tensor in self.model.parameters]
        return (dict(zip(names, (getattr(use.state, kind) or "").split(), strict=False)) for use in self.uses)

    def first_values(self) -> dict[str, str]:
        """With no optimizer, a step's parameters are from before its update."""
        return next(self.digests("initial" if self.model.optimizer else "parameter"))

    def unmoved(self) -> set[str]:
        """Return the parameters that this rank holds, and that never leave their first values."""
        first = {name: digest for name, digest in self.first_values().items() if digest != ABSENT}
        for values in self.digests("parameter"):
            first = {name: digest for name, digest in first.items() if values.get(name) == digest}
        return set(first)


class Observed:
    def __init__(self, run: Run) -> None:
        main = main_stream(run.first)
        self.report = run.first.probe
        self.was_cut = run.first.was_cut or bool(self.report.stopped)
        own = {rank.stream.rank: rank for rank in reversed(ranks_of(run, main.launch if main else 0))}
        self.ranks: list[Rank] = [own[number] for number in sorted(own)[:_MOST_RANKS]]
        self._steps: dict[int, list[Step]] = {}

    def steps_of(self, rank: Rank) -> list[Step]:
        if rank.stream.rank not in self._steps:
            self._steps[rank.stream.rank] = list(islice(rank.steps(), MOST_STEPS))
        return self._steps[rank.stream.rank]

    @property
    def first_rank(self) -> Rank:
        if not self.ranks:
            raise NotApplicable("the probe saw no step")
        return self.ranks[0]

    @property
    def is_paddle(self) -> bool:
        return self.first_rank.stream.framework == "paddle"

    def require_signs(self) -> None:
        if not self.report.is_full or not any(step.signs for step in self.steps_of(self.first_rank)[:1]):
            raise NotApplicable("only `repro test` and `--smoke` record what it needs")

    def require_torch(self) -> None:
        self.require_signs()
        if self.is_paddle:
            raise NotApplicable("the probe sees this only in torch")

    def inputs_of(self, rank: Rank) -> list[tuple[int, Inputs]]:
        return [(step.number, step.inputs) for step in self.steps_of(rank) if step.inputs]

    @cached_property
    def lines(self) -> list[Line]:
        """Return the first rank's loads and saves."""
        return [line for line in islice(self.first_rank.lines(), 4 * MOST_STEPS) if line.load or line.saved]

    @cached_property
    def histories(self) -> list[History]:
        self.require_signs()
        found: dict[tuple[int, int], tuple[Model, list[Use]]] = {}
        for rank in self.ranks:
            for update, model, _ in (change for step in self.steps_of(rank) for change in step.changes):
                if model and update.state and update.signs:
                    use = Use(update.step, update.lr, update.state, update.signs)
                    found.setdefault((rank.stream.rank, model.number), (model, []))[1].append(use)
        return [History(rank, model, uses) for (rank, _), (model, uses) in found.items()]

    @cached_property
    def trained(self) -> dict[str, Tensor]:
        return {one.name: one for history in self.histories for one in history.model.parameters if not one.is_frozen}

    @cached_property
    def idle(self) -> set[str]:
        """Return the trained parameters that have had no gradient but zeros, on any rank and in any model."""
        busy = {
            one.name
            for history in self.histories
            for idle in [set(history.uses[-1].signs.idle)]
            for one in history.model.parameters
            if one.name not in idle
        }
        return self.trained.keys() - busy


def size_of(tensor: Tensor) -> int:
    return math.prod(tensor.shape)
