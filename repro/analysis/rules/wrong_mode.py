"""A module that trained in train mode, and later in eval mode."""

from __future__ import annotations

from itertools import pairwise

from repro.analysis.rules.finding import Finding
from repro.analysis.rules.observed import Observed


def find(observed: Observed) -> Finding | None:
    for history in observed.histories:
        # A module that is in eval mode from the start is meant to be.
        meant = history.uses[0].state.in_eval_mode
        for use, following in pairwise(history.uses):
            for name in use.state.in_eval_mode:
                if name in following.state.in_eval_mode and not any(_is_inside(name, one) for one in meant):
                    if _is_only_kept(name, observed):
                        continue
                    count = sum(name in one.state.in_eval_mode for one in history.uses)
                    return Finding(
                        f"{name or 'the model'} trains in eval mode, with no dropout and with frozen statistics",
                        "call `model.train()` after each evaluation",
                        f"it began in train mode, and is in eval mode in {count} of {len(history.uses)} steps",
                        step=use.step,
                        rank=history.rank,
                        line=use.signs.line,
                        tensors=[name] if name else [],
                    )
    return None


def _is_only_kept(name: str, observed: Observed) -> bool:
    """An average of the weights may lie inside the model. A dropout has no weights of either kind."""
    others = (one.tensor.name for one in observed.steps_of(observed.first_rank)[-1].others)
    return any(_is_inside(one, name) for one in others) and not any(_is_inside(one, name) for one in observed.trained)


def _is_inside(name: str, outer: str) -> bool:
    return not outer or f"{name}.".startswith(f"{outer}.")
