"""A step as the rest of repro sees it: its updates together, with a name for each fingerprint."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from repro.probe.schema import (
    ABSENT,
    COMBINED,
    Inputs,
    Model,
    Other,
    Share,
    Signs,
    State,
    Tensor,
    Update,
    Values,
    combined,
)


class Kind(Enum):
    """What a step has fingerprints of. The values are fields of `State`."""

    INITIAL = "initial"
    INITIAL_OPTIMIZER = "initial_optimizer"
    GRADIENT = "gradient"
    PARAMETER = "parameter"
    OPTIMIZER = "optimizer"
    BUFFER = "buffer"
    OTHER = "other"


class Fingerprints(NamedTuple):
    tensors: Sequence[Tensor]
    text: str

    @property
    def are_combined(self) -> bool:
        """In a long stream, one stands for all."""
        return self.text.startswith(COMBINED)

    @property
    def has_any(self) -> bool:
        return bool(self.text.strip(f" {ABSENT}"))

    def pairs(self) -> Iterator[tuple[Tensor, str]]:
        return zip(self.tensors, () if self.are_combined else self.text.split(), strict=False)

    def by_name(self) -> dict[str, str]:
        """Two models may have the same names. Their order is not known, so it does not count."""
        found: dict[str, list[str]] = {}
        for tensor, digest in self.pairs():
            found.setdefault(tensor.name, []).append(digest)
        return {name: " ".join(sorted(digests)) for name, digests in found.items()}

    def is_same_as(self, other: Fingerprints) -> bool:
        """Tell it by their places, whatever their names."""
        return self.text == other.text or combined(self.text) == combined(other.text)


class Change(NamedTuple):
    """One update, with what the stream has said before it."""

    update: Update
    # None at the level `light`.
    model: Model | None = None
    settings: Sequence[Mapping[str, float]] = ()


class Step(NamedTuple):
    changes: Sequence[Change]
    others: Sequence[Other] = ()

    @property
    def first(self) -> Update:
        return self.changes[0].update

    @property
    def number(self) -> int:
        return self.first.step

    @property
    def rates(self) -> list[float]:
        return [rate for change in self.changes for rate in change.update.lr]

    @property
    def states(self) -> list[State]:
        return [change.update.state for change in self.changes if change.update.state]

    @property
    def models(self) -> list[Model]:
        return [change.model for change in self.changes if change.model]

    @property
    def has_optimizer(self) -> bool:
        return any(model.optimizer for model in self.models)

    @property
    def losses(self) -> list[float]:
        return [loss for state in self.states for loss in state.loss]

    @property
    def batches(self) -> list[str]:
        """Return a fingerprint of each batch that a loader gave since the step before."""
        return [digest for state in self.states for digest in state.batch.split()]

    @property
    def rng(self) -> Mapping[str, int]:
        return self.first.state.rng if self.first.state else {}

    @property
    def scale(self) -> float | None:
        return self.first.state.scale if self.first.state else None

    @property
    def is_skipped(self) -> bool:
        return any(state.is_skipped for state in self.states)

    @property
    def inputs(self) -> Inputs | None:
        return self.first.inputs

    @property
    def signs(self) -> list[Signs]:
        return [change.update.signs for change in self.changes if change.update.signs]

    @property
    def values(self) -> Values | None:
        every = [change.update.values for change in self.changes if change.update.values]
        if len(every) < 2:
            return every[0] if every else None
        tensors: dict[str, Share] = {}
        for name, share in (pair for values in every for pair in values.tensors.items()):
            known = {field: one for field, one in share._asdict().items() if one}
            tensors[name] = tensors.get(name, share)._replace(**known)
        return every[0]._replace(tensors=tensors)

    def fingerprints(self, kind: Kind) -> Fingerprints | None:
        """Return None where the stream does not have them."""
        texts = [getattr(state, kind.value) for state in self.states]
        if not texts or None in texts:
            return None
        if kind is Kind.OTHER:
            return Fingerprints([other.tensor for other in self.others], texts[0])
        lists = [model.buffers if kind is Kind.BUFFER else model.parameters for model in self.models]
        if len(texts) == 1:
            return Fingerprints(lists[0], texts[0])
        text = " ".join(filter(None, texts))
        return Fingerprints([one for own in lists for one in own], combined(f" {text}") if COMBINED in text else text)

    def settings_by_name(self) -> dict[str, Mapping[str, float]]:
        """Return the optimizer's settings for each parameter. Where groups are not known, name those."""
        found: dict[str, Mapping[str, float]] = {}
        for change in self.changes:
            for tensor in change.model.parameters if change.model else ():
                group = 0 if len(change.settings) == 1 else tensor.group
                if group is not None and group < len(change.settings):
                    found[tensor.name] = change.settings[group]
        groups = (group for change in self.changes for group in change.settings)
        return found or {f"group {number}": group for number, group in enumerate(groups)}
