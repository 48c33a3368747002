"""Finding the first tensor of a step that is not finite."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

from .framework import Framework


def floats_of(framework: Framework, tensors: Iterable[Any]) -> list[Any]:
    """Return this rank's parts of those that could be infinite."""
    parts = (part for one in tensors if one is not None for part in framework.parts(one))
    return [part for part in parts if "float" in framework.number_format(part) and framework.count(part)]


def first_not_finite(framework: Framework, named: Sequence[tuple[str, Any]]) -> str | None:
    """It waits for the device once for each tensor, so ask it only where a sum is not finite."""
    for name, tensor in named:
        if not all(bool(part.isfinite().all()) for part in floats_of(framework, [tensor]) if part.element_size() > 1):
            return name
    return None
