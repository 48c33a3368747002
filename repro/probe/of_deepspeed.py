"""DeepSpeed's step, and each rank's share of the model's parameters under ZeRO 1 to 3. It makes no collective."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from .engine import Engine, Span, numbers_in
from .imports import wrap
from .steps import Steps

if TYPE_CHECKING:
    from .of_torch import Torch

Function = Callable[..., Any]


class _Share(NamedTuple):
    """A stretch of one of the flat tensors that the optimizer updates."""

    flat: Any
    offset: int
    length: int
    span: Span

    def of(self, tensor: Any) -> Any:
        return tensor.detach()[self.offset : self.offset + self.length]


class DeepSpeedEngine(Engine):
    """With no ZeRO, the optimizer has the model's own parameters."""

    consumes_gradients = True

    def __init__(self, framework: Torch, engine: Any) -> None:
        super().__init__(engine)
        self._framework, self._outer = framework, engine.optimizer
        self._inner = getattr(self._outer, "optimizer", self._outer)
        self.has_scaler = bool(engine.fp16_enabled())
        # The update changes both.
        self._rates = [float(group["lr"]) for group in self._inner.param_groups if "lr" in group]
        self._scale = _loss_scale(engine)

    def rates(self) -> list[float]:
        return self._rates

    def name(self) -> str | None:
        return type(self._inner).__name__

    def settings(self) -> list[dict[str, float]]:
        return numbers_in(self._inner.param_groups)

    def data_rank(self) -> int | None:
        group = getattr(self.optimizer, "data_parallel_group", None)
        return None if group is None else self._framework.rank_in(group)

    def has_masters(self) -> bool:
        return not self.is_sharded and any(self._masters.values())

    def steps_taken(self) -> int | None:
        return int(self.optimizer.global_steps)

    def parameters(self) -> list[Any]:
        return [one for one in self.optimizer.module.parameters() if one.requires_grad]

    def first_parameter(self) -> Any:
        return self.optimizer

    def gradient_factor(self) -> Any:
        return 1 / self._scale if self._scale else None

    def loss_scale(self) -> float | None:
        return self._scale

    def has_skipped(self) -> bool:
        return bool(getattr(self._outer, "overflow", False))

    def state(self, parameter: Any) -> list[Any]:
        return [*self._state_of(parameter), *self._masters.get(id(parameter), ())]

    @cached_property
    def _masters(self) -> dict[int, list[Any]]:
        """In 16 bits the optimizer has flat copies, which count with their state to that of the first parameter."""
        own = list(map(id, self.parameters()))
        known = set(own)
        copies = [one for group in self._inner.param_groups for one in group["params"] if id(one) not in known]
        return {key: [one for copy in copies for one in (copy, *self._state_of(copy))] for key in own[:1]}

    def _state_of(self, tensor: Any) -> list[Any]:
        return self._framework.state_of(self._inner, tensor)


class _Partitioned(DeepSpeedEngine):
    is_sharded = True

    def _share(self, parameter: Any) -> _Share | None:
        raise NotImplementedError

    def value(self, parameter: Any) -> Any:
        share = self._share(parameter)
        return share.of(share.flat) if share else None

    def span(self, parameter: Any) -> Span | None:
        share = self._share(parameter)
        return share.span if share else None

    def state(self, parameter: Any) -> list[Any]:
        if not (share := self._share(parameter)):
            return []
        return [share.of(one) if one.shape == share.flat.shape else one for one in self._state_of(share.flat)]


class _Fragments(_Partitioned):
    """ZeRO 1 and 2, and the optimizer for bfloat16, cut a whole group of parameters into one stretch for each rank."""

    def _share(self, parameter: Any) -> _Share | None:
        if (mapping := getattr(parameter, "_hp_mapping", None)) is None:
            return None
        flats = getattr(self._outer, "single_partition_of_fp32_groups", None) or self._outer.fp32_groups_flat_partition
        here, span = mapping.hp_fragment_address, Span(parameter.numel(), mapping.lp_fragment_address.start)
        return _Share(flats[mapping.param_group_index], here.start, here.numel, span)

    def gradient(self, parameter: Any) -> Any:
        if not (share := self._share(parameter)):
            return None
        flat = parameter._hp_mapping.get_lp_grad_fragment(parameter._index_in_param_group).reshape(-1)
        start = share.span.start if flat.numel() == share.span.size else 0
        return flat[start : start + share.length]


class _Stage3(_Partitioned):
    """It cuts each parameter into equal parts, and pads the last."""

    def _share(self, parameter: Any) -> _Share | None:
        zero = self._outer
        if zero.swap_optimizer:
            raise RuntimeError("the optimizer's state is on NVMe, where reading it would disturb the training")
        if not (position := zero.grad_position.get(zero.get_param_id(parameter))):
            return None
        group, offset, length = position
        start = length * self._framework.rank_in(parameter.ds_process_group)
        length = min(length, parameter.ds_numel - start)
        flat = zero.fp32_partitioned_groups_flat[group]
        return _Share(flat, offset, length, Span(parameter.ds_numel, start)) if length > 0 else None

    def gradient(self, parameter: Any) -> Any:
        if not (share := self._share(parameter)):
            return None
        # It is moved to the device, where all of them together may have no room.
        return self._outer.get_local_fp32_grad_for_param(parameter)[: share.length].to(share.flat.device)


def _loss_scale(engine: Any) -> float | None:
    return float(engine.optimizer.loss_scale) if engine.fp16_enabled() else None


def _engine_for(framework: Torch, engine: Any) -> Engine:
    if hasattr(engine.optimizer, "fp32_partitioned_groups_flat"):
        return _Stage3(framework, engine)
    if any(
        hasattr(engine.optimizer, name) for name in ("single_partition_of_fp32_groups", "fp32_groups_flat_partition")
    ):
        return _Fragments(framework, engine)
    return DeepSpeedEngine(framework, engine)


def follow(module: Any, framework: Torch, steps: Steps, safely: Function) -> None:
    """`module` is `deepspeed.runtime.engine`."""

    def take_step(original: Function, engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (own := safely(_engine_for, framework, engine)):
            return original(engine, *args, **kwargs)
        return steps.step(framework, own, lambda: original(engine, *args, **kwargs))

    def backward(original: Function, engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        framework.engines_scale = safely(_loss_scale, engine)
        try:
            return original(engine, *args, **kwargs)
        finally:
            framework.engines_scale = None

    wrap(module.DeepSpeedEngine, "_take_model_step", take_step)
    wrap(module.DeepSpeedEngine, "backward", backward)
