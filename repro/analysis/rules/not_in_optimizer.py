"""A weight with gradients, that nothing updates."""

from __future__ import annotations

from repro.analysis.rules.finding import ERROR, WARNING, Finding, NotApplicable
from repro.analysis.rules.observed import Observed, size_of
from repro.messages import some
from repro.probe.schema import ABSENT, Other
from repro.record.steps import Kind

_LEAST_STEPS = 3
# An optimizer whose unnamed tensors are so large, with those of the other ranks, has master copies of the weights.
_SHARE_OF_MASTERS = 0.5
_FIX = "pass them to the optimizer; or, if they are meant to stay, {}"
_FIX_OF_STALE = "make the optimizer last, after the model has been loaded, replaced, wrapped and moved"


def find(observed: Observed) -> Finding | None:
    history, steps = observed.histories[0], observed.steps_of(observed.first_rank)
    if len(steps) < _LEAST_STEPS:
        raise NotApplicable(f"it took fewer than {_LEAST_STEPS} steps")
    signs = [one for step in steps for one in step.signs]
    with_gradients, in_line = (
        set(signs[-1].others_with_gradients),
        {name for one in signs for name in one.others_in_line},
    )
    values: dict[str, list[str]] = {}
    for own in filter(None, (step.fingerprints(Kind.OTHER) for step in steps)):
        for name, digest in own.by_name().items():
            values.setdefault(name, []).append(digest)
    resting = {
        name for name, seen in values.items() if len(seen) >= _LEAST_STEPS and set(seen) == {seen[0]} != {ABSENT}
    }
    others = [
        one for one in steps[-1].others if one.tensor.name in with_gradients & resting and not one.tensor.is_frozen
    ]
    is_stale = observed.idle == observed.trained.keys()
    if not is_stale:
        copies = {digest for one in observed.histories for digest in one.first_values().values()}
        others = [one for one in others if _is_meant_to_train(one, in_line, values[one.tensor.name][0] in copies)]
    if not others or _has_masters(observed, others):
        return None
    names = [one.tensor.name for one in others]
    freezing = "set their `stop_gradient`" if observed.is_paddle else "call `requires_grad_(False)` on them"
    stale = ", and the tensors that the optimizer holds get none" if is_stale else ""
    return Finding(
        f"{some(names, 3)} get gradients, and no optimizer has them{stale}",
        _FIX_OF_STALE if is_stale else _FIX.format(freezing),
        f"they stay as they are for {len(steps)} steps",
        ERROR if is_stale else WARNING,
        1,
        history.rank,
        history.model.line,
        names,
    )


def _is_meant_to_train(other: Other, in_line: set[str], is_a_copy: bool) -> bool:
    """A teacher, a target network or a perceptual loss may be left with gradients."""
    if other.is_in_eval_mode:
        return False
    return other.is_in_a_trained_model or (other.tensor.name in in_line and not (other.is_loaded or is_a_copy))


def _has_masters(observed: Observed, others: list[Other]) -> bool:
    """A small update of a master copy leaves a weight in 16 bits as it is."""
    unnamed = [
        one for name, one in observed.trained.items() if name.startswith("parameter ") and name not in observed.idle
    ]
    size = sum(map(size_of, unnamed)) * observed.first_rank.stream.world
    return size >= _SHARE_OF_MASTERS * sum(size_of(one.tensor) for one in others)
