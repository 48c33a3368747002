"""Finding, in the graph behind a loss, a difference that pairs each of N outputs with each of N targets."""

from __future__ import annotations

from typing import Any

_DIFFERENCES = ("SubBackward", "RsubBackward", "MseLossBackward", "SmoothL1LossBackward", "HuberLossBackward")
# What may lie between the loss and that difference.
_ON_THE_WAY = ("Mean", "Sum", "Pow", "Abs", "Sqrt", "Mul", "Div", "Add", "Neg", "ToCopy", "Clone")
_MOST_NODES = 40


def broadcast_in(loss: Any) -> list[int] | None:
    """Return the shape of the outputs that are spread."""
    pending = [getattr(loss, "grad_fn", None)]
    for node in (one for _, one in zip(range(_MOST_NODES), pending) if one is not None):
        inputs = [pair for pair in node.next_functions if pair[0] is not None]
        if node.name().startswith(_DIFFERENCES):
            # Where both sides are trained, as in a ranking loss, all pairs are meant.
            if len(inputs) == 1 and (shape := _spread(node, *inputs[0])):
                return shape
        elif node.name().startswith(tuple(f"{name}Backward" for name in _ON_THE_WAY)):
            pending += (one for one, _ in inputs)
    return None


def _spread(difference: Any, node: Any, output: int) -> list[int] | None:
    if node.name().startswith("ExpandBackward"):
        result, (node, output) = _shape_of(node, output), node.next_functions[0]
    else:
        result = _shape_of(difference, 0)
    shape = _shape_of(node, output)
    count = result[0] if len(result) == 2 and result[0] == result[1] > 1 else None
    # A bias is spread over a square batch too, but it is a parameter itself.
    return shape if shape in ([count], [count, 1]) and not hasattr(node, "variable") else None


def _shape_of(node: Any, output: int) -> list[int]:
    """Before torch 2.2 a node does not tell."""
    outputs = getattr(node, "_input_metadata", None)
    return list(outputs[output].shape) if outputs else []
