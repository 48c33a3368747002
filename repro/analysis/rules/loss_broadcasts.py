"""A loss function that spreads (N, 1) over (N,)."""

from __future__ import annotations

from repro.analysis.rules.finding import Finding
from repro.analysis.rules.observed import Observed


def find(observed: Observed) -> Finding | None:
    observed.require_torch()
    for history in observed.histories:
        for use in history.uses:
            if found := use.signs.broadcast:
                count = found.shape[0]
                targets = (count,) if len(found.shape) == 2 else (count, 1)
                return Finding(
                    "the loss compares each output with every target, so the model can learn only their mean",
                    "give the outputs and the targets one shape, as with `output.squeeze(-1)`",
                    f"outputs of {tuple(found.shape)} meet targets such as {targets}, "
                    f"which gives {count} x {count} differences",
                    step=use.step,
                    rank=history.rank,
                    line=found.line,
                )
    return None
