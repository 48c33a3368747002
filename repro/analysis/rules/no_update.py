"""Weights that get gradients, and never change."""

from __future__ import annotations

from repro.analysis.rules.finding import ERROR, WARNING, Finding, NotApplicable
from repro.analysis.rules.observed import History, Observed, size_of
from repro.messages import some
from repro.probe.schema import Tensor

_LEAST_UPDATES = 3
# In 16 bits a norm's weight of 1 stays as it is in many a correct training.
_MOST = 0.5
_FIX_OF_16_BITS = "keep the weights in float32 and compute under `autocast`, or use an optimizer with master weights"
_FIX = "check the learning rate, and that the optimizer holds the model's own tensors and is not skipped"


def find(observed: Observed) -> Finding | None:
    passes = observed.report.before_a_step
    if passes and not passes.has_moved and not observed.ranks:
        evidence = f"its parameters are as they were after {passes.passes} backward passes"
        fix = "call `optimizer.step()`; with accumulation, check that its condition is ever met"
        return Finding("the optimizer never takes a step", fix, evidence, ERROR, line=passes.line)
    histories = [one for one in observed.histories if _has_had_time(one)]
    if not histories:
        raise NotApplicable(f"it took fewer than {_LEAST_UPDATES} steps at a rate above 0, or was still warming up")
    on_this_rank = [one for one in histories if one.rank == histories[0].rank]
    moving = {one.name: one for history in on_this_rank for one in _meant_to_move(history, observed)}
    for history in on_this_rank:
        own, unmoved = _meant_to_move(history, observed), history.unmoved()
        stuck = [one for one in own if one.name in unmoved]
        if stuck and sum(map(size_of, stuck)) > _MOST * sum(map(size_of, moving.values() if len(own) < 2 else own)):
            return _finding(history, stuck, is_all=len(stuck) == len(moving))
    return None


def _has_had_time(history: History) -> bool:
    uses = [use for use in history.uses if use.can_move]
    rates = [max(use.rates, default=0) for use in uses]
    is_warming_up = len(rates) > 1 and rates[-1] > max(rates[:-1])
    return len(uses) >= _LEAST_UPDATES and not is_warming_up and not history.model.has_masters


def _meant_to_move(history: History, observed: Observed) -> list[Tensor]:
    """A rate of 0 for one group freezes it."""
    rates = [use.rates for use in history.uses if use.rates]
    frozen = {group for group, own in enumerate(zip(*rates, strict=False)) if not any(own)}
    tensors = (one for one in history.model.parameters if not one.is_frozen and one.group not in frozen)
    return [one for one in tensors if one.name not in observed.idle]


def _finding(history: History, stuck: list[Tensor], is_all: bool) -> Finding:
    names, formats = [one.name for one in stuck], {one.dtype for one in stuck} & {"bfloat16", "float16"}
    rate = max((max(use.rates, default=0) for use in history.uses), default=0)
    rounded = f": an update at a rate of {rate:.3g} is lost to rounding in {min(formats)}" if formats and rate else ""
    return Finding(
        f"{some(names, 3)} get gradients, and never change{rounded}",
        _FIX_OF_16_BITS if rounded else _FIX,
        f"{len(stuck)} of {len(history.model.parameters)} tensors have their first values after "
        f"{len(history.uses)} steps",
        ERROR if is_all and history.model.optimizer else WARNING,
        history.uses[0].step,
        history.rank,
        history.model.line,
        names,
    )
