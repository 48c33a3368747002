"""The step of plain torch: a call of an optimizer, by the trainer or through a gradient scaler."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .engine import Engine, numbers_in

if TYPE_CHECKING:
    from .of_torch import Torch


class TorchEngine(Engine):
    def __init__(self, framework: Torch, optimizer: Any, is_skipped: bool = False) -> None:
        super().__init__(optimizer)
        self._framework, self._scaler, self._is_skipped = framework, framework.stepping_scaler, is_skipped
        self.has_scaler = self._scaler is not None

    def rates(self) -> list[float]:
        rates = [group["lr"] for group in self.optimizer.param_groups if group.get("lr") is not None]
        return [float(rate) for rate in rates if not self._framework.is_tensor(rate) or rate.is_cpu]

    def settings(self) -> list[dict[str, float]]:
        return numbers_in(self.optimizer.param_groups)

    def groups(self) -> dict[int, int]:
        return {id(one): at for at, group in enumerate(self.optimizer.param_groups) for one in group["params"]}

    def steps_taken(self) -> int | None:
        holders = (*self._inner.state.values(), *self._inner.param_groups)
        count: Any = next((one["step"] for one in holders if isinstance(one, dict) and "step" in one), None)
        is_number = isinstance(count, (int, float)) or (self._framework.is_plain(count) and count.numel() == 1)
        # Reading a device's tensor would break a graph that is being captured.
        return int(count) if is_number and not self._framework.is_capturing() else None

    def parameters(self) -> list[Any]:
        if self._framework.is_capturing():
            raise RuntimeError("the step is being captured in a graph, which a transfer would break")
        # A wrapper may not have them yet.
        return [parameter for group in getattr(self.optimizer, "param_groups", ()) for parameter in group["params"]]

    def first_parameter(self) -> Any:
        return next((parameter for group in self.optimizer.param_groups for parameter in group["params"]), None)

    def state(self, parameter: Any) -> list[Any]:
        return self._framework.state_of(self._inner, parameter)

    def gradient_factor(self) -> Any:
        # A fused optimizer unscales the gradients itself.
        scale: Any = getattr(self.optimizer, "grad_scale", None)
        return 1 / scale if self._framework.is_tensor(scale) else None

    def loss_scale(self) -> float | None:
        return float(self._scaler.get_scale()) if self.has_scaler else None

    def has_skipped(self) -> bool:
        # A fused optimizer is called also for a step that it skips.
        return self._is_skipped or (self.has_scaler and bool(getattr(self.optimizer, "found_inf", False)))

    def only_makes_its_state(self) -> bool:
        if self._framework.is_capturing():
            return False
        gradients = [one for one in map(self.gradient, self.parameters()) if one is not None]
        parts = (part for gradient in gradients for part in self._framework.parts(gradient))
        return (bool(gradients) or set(self.rates()) == {0}) and not any(part.any() for part in parts)

    @property
    def _inner(self) -> Any:
        """ZeroRedundancyOptimizer keeps this rank's share in another one."""
        return getattr(self.optimizer, "optim", self.optimizer)
