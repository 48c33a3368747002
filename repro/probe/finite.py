"""Finding the first tensor of a step that is not finite."""

from __future__ import annotations

import math
from typing import Any, Sequence

from .framework import Framework


def first_not_finite(framework: Framework, named: Sequence[tuple[str, Any]]) -> str | None:
    parts = [(name, part) for name, one in named if one is not None for part in framework.parts(one)]
    floats = [
        (name, part) for name, part in parts if "float" in framework.number_format(part) and framework.count(part)
    ]
    sums = framework.sums([part for _, part in floats]) if floats else ()
    # A sum of finite values may overflow too.
    suspects = (pair for pair, total in zip(floats, sums) if not math.isfinite(total))
    return next((name for name, part in suspects if not bool(part.isfinite().all())), None)
