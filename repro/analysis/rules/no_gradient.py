"""Trained weights that get no gradient in the whole run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from repro.analysis.rules.finding import ERROR, Finding, NotApplicable
from repro.analysis.rules.observed import History, Observed
from repro.messages import some
from repro.probe.schema import ABSENT, Call

# A layer before one that starts at zero gets its gradient only after that one has moved.
_LEAST_UPDATES = 3
_FIX_OF_ALL = (
    "check that the loss depends on the model: not every label may be masked or ignored, "
    "no weight of the loss may be 0, and nothing on the way may be detached"
)
_FIX_OF_A_CUT = (
    "look for `detach`, `no_grad` or a new tensor between them and the loss; "
    "pass `use_reentrant=False` to `checkpoint`; or freeze them, if that is meant"
)


def find(observed: Observed) -> Finding | None:
    histories = [one for one in observed.histories if sum(use.can_move for use in one.uses) >= _LEAST_UPDATES]
    if not histories:
        raise NotApplicable(f"fewer than {_LEAST_UPDATES} steps had a rate above 0")
    first, idle = histories[0], observed.idle
    if idle and idle == observed.trained.keys():
        if _has_constant_samples(observed):
            raise NotApplicable("all samples are the same, and a contrastive loss then has no gradient")
        names = list(observed.trained)
        evidence = f"each of its {len(names)} tensors has zeros or nothing in {len(first.uses)} steps"
        return Finding(
            "no weight gets a gradient", _FIX_OF_ALL, evidence, ERROR, 1, first.rank, first.uses[0].signs.line, names
        )
    for history in histories:
        if names := list(dict.fromkeys(_cut_off(history, observed))):
            return Finding(
                f"{some(names, 3)} are in the optimizer and in the forward pass, and get no gradient",
                _FIX_OF_A_CUT,
                f"they have none in {len(history.uses)} steps, while the layers after them have",
                step=history.uses[0].step,
                rank=history.rank,
                line=history.uses[0].signs.line,
                tensors=names,
            )
    return None


def _has_constant_samples(observed: Observed) -> bool:
    loaded = [one for _, one in observed.inputs_of(observed.first_rank) if one.batches]
    return len({repr(one.samples) for one in loaded}) > 1 and len({repr(one.batches) for one in loaded}) == 1


def _cut_off(history: History, observed: Observed) -> Iterator[str]:
    """An unused head and an idle expert have none either, but no later layer is cut off from them."""
    with_zeros = {name for own in history.digests("gradient") for name, digest in own.items() if digest != ABSENT}
    busy_kinds = {_kind_of(name) for name in observed.trained.keys() - observed.idle}
    for use in history.uses:
        waiting: list[str] = []
        for call in use.signs.calls:
            names = _trained_in(call, observed)
            if names and observed.idle.issuperset(names) and not call.is_in_eval_mode:
                waiting += names
            elif names:
                is_lost = (name for name in waiting if name in with_zeros and _kind_of(name) not in busy_kinds)
                yield from waiting if call.has_detached_input else is_lost
                waiting = []


def _trained_in(call: Call, observed: Observed) -> Sequence[str]:
    return [name for name in call.parameters if name in observed.trained]


def _kind_of(name: str) -> str:
    """Experts differ only in their numbers."""
    return re.sub(r"[0-9]+", "", name)
