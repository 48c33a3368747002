"""A step's gradient, still there at the next backward pass."""

from __future__ import annotations

from repro.analysis.rules.finding import Finding, NotApplicable
from repro.analysis.rules.observed import Observed
from repro.messages import some

_LEAST_TIMES = 2


def find(observed: Observed) -> Finding | None:
    histories = [one for one in observed.histories if one.model.optimizer and len(one.uses) > _LEAST_TIMES]
    if not histories:
        raise NotApplicable(f"no optimizer took more than {_LEAST_TIMES} steps")
    for history in histories:
        uses = [use for use in history.uses if use.signs.uncleared]
        if len(uses) >= _LEAST_TIMES:
            clearing = "clear_grad" if observed.is_paddle else "zero_grad"
            return Finding(
                "the gradients of each step are added to those of the steps before",
                f"call `optimizer.{clearing}()` after each step, for each optimizer",
                f"in {len(uses)} of {len(history.uses)} steps, "
                f"{some(uses[0].signs.uncleared, 3)} still had the gradient "
                "that the step before had used",
                step=uses[0].step,
                rank=history.rank,
                line=uses[0].signs.line,
                tensors=uses[0].signs.uncleared,
            )
    return None
