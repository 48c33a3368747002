"""What the probe needs to know of one update of the weights. Each training stack answers in a subclass."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, NamedTuple

# The rate is noted apart, and the others choose a kernel.
_NO_SETTINGS = ("params", "lr", "initial_lr", "foreach", "fused", "capturable", "differentiable")
_MOST_OF_A_SETTING = 4


class Span(NamedTuple):
    """Where a rank's flat share lies in a parameter."""

    size: int
    start: int


class Engine:
    """By itself it stands for a trainer with no optimizer, whose steps are its backward passes."""

    # Its update clips the gradients and frees them, so they are read before it.
    consumes_gradients = False
    # It skips an update whose gradients have overflowed.
    has_scaler = False
    # Each rank updates only its share of the parameters.
    is_sharded = False
    # What the stack's own step has returned.
    result: Any = None

    def __init__(self, optimizer: Any = None) -> None:
        self.optimizer = optimizer

    def rates(self) -> list[float]:
        """Return the learning rates, without waiting for a device."""
        return []

    def name(self) -> str | None:
        return None if self.optimizer is None else type(self.optimizer).__name__

    def settings(self) -> list[dict[str, float]]:
        """Return the numbers in each group of parameters, such as the weight decay, but not the rate."""
        return []

    def groups(self) -> dict[int, int]:
        """Return the number of each parameter's group, by the parameter's id."""
        return {}

    def data_rank(self) -> int | None:
        """Return this rank's place in the stack's own data-parallel group."""
        return None

    def has_masters(self) -> bool:
        """Tell whether it updates more exact copies of what `value` gives."""
        return False

    def steps_taken(self) -> int | None:
        """Return the stack's own count, which a checkpoint restores."""
        return None

    def parameters(self) -> list[Any]:
        """Return those that it updates, as the model holds them."""
        return []

    def first_parameter(self) -> Any:
        return next(iter(self.parameters()), None)

    def value(self, parameter: Any) -> Any:
        """Return this rank's share of the tensor that the update changes, or None."""
        return parameter

    def span(self, parameter: Any) -> Span | None:
        """Return None unless the stack itself has split the parameter."""
        return None

    def gradient(self, parameter: Any) -> Any:
        """Megatron keeps gradients under names of its own."""
        if parameter.grad is not None:
            return parameter.grad
        own = (getattr(parameter, name, None) for name in ("main_grad", "decoupled_grad"))
        return next((gradient for gradient in own if gradient is not None), None)

    def state(self, parameter: Any) -> list[Any]:
        return []

    def gradient_factor(self) -> Any:
        """Return what undoes a scaling that the gradients still have, or None."""
        return None

    def loss_scale(self) -> float | None:
        return None

    def has_skipped(self) -> bool:
        """Ask it after the update."""
        return False

    def only_makes_its_state(self) -> bool:
        """Tell whether its gradients are made up, as those of the update by which a checkpoint is prepared to load."""
        return False


def numbers_in(groups: Iterable[Mapping[str, Any]]) -> list[dict[str, float]]:
    """Return the settings of an optimizer's groups. A pair, such as Adam's betas, gives two."""
    return [dict(pair for name, value in group.items() for pair in _numbers(name, value)) for group in groups]


def _numbers(name: str, value: Any) -> list[tuple[str, float]]:
    if name in _NO_SETTINGS:
        return []
    if isinstance(value, (tuple, list)) and len(value) <= _MOST_OF_A_SETTING:
        return [pair for at, one in enumerate(value) for pair in _numbers(f"{name}[{at}]", one)]
    return [(name, float(value))] if isinstance(value, (int, float)) else []
