"""Clipping of gradients that a scaler has scaled."""

from __future__ import annotations

from repro.analysis.rules.finding import ERROR, Finding, NotApplicable
from repro.analysis.rules.observed import Observed


def find(observed: Observed) -> Finding | None:
    observed.require_torch()
    if not observed.report.has_scaler:
        raise NotApplicable("it has no gradient scaler")
    for history in observed.histories:
        for use in history.uses:
            clipping, scale = use.signs.scaled_clipping, use.state.scale
            # A trainer may multiply the limit by the scale.
            if clipping and scale and scale > 1 and clipping.limit**2 < scale:
                return Finding(
                    "the gradients are clipped while they are still scaled, so the step gets almost none",
                    "call `scaler.unscale_(optimizer)` before the clipping",
                    f"the limit is {clipping.limit:g} and the scale {scale:g}, "
                    f"so the true limit is {clipping.limit / scale:.3g}",
                    ERROR,
                    use.step,
                    history.rank,
                    clipping.line,
                )
    return None
