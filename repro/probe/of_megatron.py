"""Megatron's step and backward pass, and each rank's share of the model's parameters. MindSpeed builds on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple

from .engine import Engine, Span, numbers_in
from .imports import wrap, wrap_in_subclasses
from .steps import Steps

if TYPE_CHECKING:
    from .of_torch import Torch

Function = Callable[..., Any]


class _Master(NamedTuple):
    """What a torch optimizer updates in place of one of the model's parameters."""

    tensor: Any
    optimizer: Any
    group: int
    span: Span | None = None


class MegatronEngine(Engine):
    consumes_gradients = True

    def __init__(self, framework: Torch, optimizer: Any) -> None:
        super().__init__(optimizer)
        self._framework = framework
        self._parts = [one for one in _unchained(optimizer) if getattr(one, "optimizer", None) is not None]
        self._groups = [group for part in self._parts for group in part.optimizer.param_groups]
        self._scaler = next((part.grad_scaler for part in self._parts if getattr(part, "grad_scaler", None)), None)
        self.has_scaler = self._scaler is not None
        self.is_sharded = any(hasattr(part, "model_param_group_index_map") for part in self._parts)
        # The update changes it.
        self._scale = self._scaler.scale.clone() if self._scaler else None
        self._found: dict[int, tuple[Any, _Master | None]] | None = None

    @property
    def _masters(self) -> dict[int, tuple[Any, _Master | None]]:
        if self._found is None:
            self._found, first = {}, 0
            for part in self._parts:
                for chunk in getattr(part, "model_chunks", ()):
                    for one in (one for one in chunk.parameters() if one.requires_grad):
                        self._found.setdefault(id(one), (one, None))
                self._found.update((id(one), (one, master)) for one, master in _masters_of(part, first))
                first += len(part.optimizer.param_groups)
        return self._found

    def _master(self, parameter: Any) -> _Master | None:
        return self._masters[id(parameter)][1]

    def name(self) -> str | None:
        return next((type(part.optimizer).__name__ for part in self._parts), None)

    def rates(self) -> list[float]:
        return [float(group["lr"]) for group in self._groups if isinstance(group.get("lr"), (int, float))]

    def settings(self) -> list[dict[str, float]]:
        return numbers_in(self._groups)

    def groups(self) -> dict[int, int]:
        return {key: master.group for key, (_, master) in self._masters.items() if master}

    def data_rank(self) -> int | None:
        groups = (getattr(part, "data_parallel_group", None) for part in self._parts[:1])
        return next((self._framework.rank_in(group) for group in groups if group is not None), None)

    def steps_taken(self) -> int | None:
        holders = (*self._groups, *(state for part in self._parts for state in part.optimizer.state.values()))
        return next((int(one["step"]) for one in holders if "step" in one), None)

    def parameters(self) -> list[Any]:
        return [parameter for parameter, _ in self._masters.values()]

    def first_parameter(self) -> Any:
        return self.optimizer

    def value(self, parameter: Any) -> Any:
        master = self._master(parameter)
        return master.tensor if master else None

    def span(self, parameter: Any) -> Span | None:
        master = self._master(parameter)
        return master.span if master else None

    def gradient(self, parameter: Any) -> Any:
        master, gradient = self._master(parameter), getattr(parameter, "main_grad", parameter.grad)
        if not master or gradient is None:
            return None
        if not master.span:
            return gradient
        return gradient.view(-1)[master.span.start : master.span.start + master.tensor.numel()]

    def state(self, parameter: Any) -> list[Any]:
        master = self._master(parameter)
        return self._framework.state_of(master.optimizer, master.tensor) if master else []

    def gradient_factor(self) -> Any:
        return None if self._scale is None else 1 / self._scale

    def loss_scale(self) -> float | None:
        return None if self._scale is None else float(self._scale)

    def has_skipped(self) -> bool:
        return isinstance(self.result, tuple) and not self.result[0]


def _unchained(optimizer: Any) -> list[Any]:
    if not hasattr(optimizer, "chained_optimizers"):
        return [optimizer]
    return [part for one in optimizer.chained_optimizers for part in _unchained(one)]


def _masters_of(part: Any, first_group: int) -> Iterator[tuple[Any, _Master]]:
    inner = part.optimizer
    if hasattr(part, "model_param_group_index_map"):
        for parameter, (group, at) in part.model_param_group_index_map.items():
            span = Span(parameter.numel(), part._get_model_param_range_map(parameter)["param"].start)
            yield parameter, _Master(inner.param_groups[group]["params"][at], inner, first_group + group, span)
        return
    pairs = zip(getattr(part, "fp32_from_float16_groups", ()), getattr(part, "float16_groups", ()))
    originals = {id(master): one for masters, own in pairs for master, one in zip(masters, own)}
    for number, group in enumerate(inner.param_groups, first_group):
        for master in group["params"]:
            yield originals.get(id(master), master), _Master(master, inner, number)


def follow(module: Any, framework: Torch, steps: Steps, safely: Function) -> None:
    """`module` has Megatron's optimizers, or its schedules."""
    is_wrapped = False

    def step(original: Function, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (engine := safely(MegatronEngine, framework, optimizer)):
            return original(optimizer, *args, **kwargs)
        return steps.step(framework, engine, lambda: original(optimizer, *args, **kwargs))

    def scaling(original: Function, optimizer: Any, loss: Any) -> Any:
        scaled = original(optimizer, loss)
        if steps.is_full:
            framework.unscaled = id(scaled), loss.detach()
        return scaled

    def made(init: Function, /, *args: Any, **kwargs: Any) -> None:
        """MindSpeed has replaced its methods by now."""
        nonlocal is_wrapped
        if not is_wrapped:
            is_wrapped = True
            safely(wrap_in_subclasses, module.MegatronOptimizer, "step", step)
            safely(wrap_in_subclasses, module.MegatronOptimizer, "scale_loss", scaling)
        init(*args, **kwargs)

    def backward(original: Function, output: Any, grad_output: Any) -> Any:
        """It calls torch's native engine. Only the last stage of a pipeline has a loss."""
        return steps.backward(framework, [output] if grad_output is None else [], lambda: original(output, grad_output))

    if hasattr(module, "custom_backward"):
        wrap(module, "custom_backward", backward)
    else:
        wrap(module.MegatronOptimizer, "__init__", made)
