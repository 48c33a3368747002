"""The probe's hooks in Paddle's dynamic graph. A static program has no step that Python sees."""

from __future__ import annotations

import math
import os
import time
from typing import Any, Callable, Hashable, Sequence

from .engine import Engine, numbers_in
from .framework import Framework, Place, Shard
from .imports import wrap
from .names import top_modules
from .state import Probe, rank_by_variables
from .steps import Steps

Function = Callable[..., Any]
_SETTINGS = ("weight_decay", "beta1", "beta2", "epsilon", "momentum")


class Paddle(Framework):
    def __init__(self, paddle: Any) -> None:
        self._paddle = paddle
        self._integers = {1: "uint8", 2: "int16"}

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self._paddle.Tensor)

    def parts(self, tensor: Any) -> Sequence[Any]:
        if tensor.is_dist():
            tensor = tensor._local_value()
        return [tensor.detach()] if tensor.is_dense() and tensor._is_initialized() else []

    def device(self, tensor: Any) -> Hashable:
        return str(tensor.place)

    def lanes(self, tensor: Any) -> Any:
        flat = _at_the_start(tensor).reshape([-1])
        return flat.view(self._integers.get(tensor.element_size(), "int32")).astype("int32")

    def is_on_the_cpu(self, tensor: Any) -> bool:
        return bool(tensor.place.is_cpu_place())

    def row_sums(self, lanes: Any, weights: Any) -> Any:
        return (lanes.reshape([-1, weights.shape[0]]).astype("int64") * weights).sum(1)

    def joined(self, vectors: Sequence[Any]) -> Any:
        if len({vector.dtype for vector in vectors}) > 1:
            vectors = [vector.astype("int64") for vector in vectors]
        return self._paddle.concat(list(vectors)).astype("int64")

    def vector(self, numbers: Sequence[int], like: Any) -> Any:
        return self._paddle.to_tensor(list(numbers), dtype="int64", place=like.place)

    def sums_at(self, vector: Any, places: Any) -> Any:
        return self._paddle.gather(vector.cumsum(0), places)

    def place(self) -> Place:
        world, threads = self._paddle.distributed.get_world_size(), os.environ.get("OMP_NUM_THREADS")
        return Place("paddle", rank_by_variables(), world, threads)

    def named_modules(self, module: Any) -> list[tuple[str, Any]]:
        return list(module.named_sublayers(include_self=True))

    def top_modules(self) -> list[Any]:
        return top_modules(self._paddle.nn.Layer, lambda layer: vars(layer).get("_sub_layers", {}).values())

    def as_loss(self, tensor: Any) -> Any:
        if not self.is_tensor(tensor) or any(length != 1 for length in tensor.shape):
            return None
        loss = tensor.detach().reshape([1]).clone()
        return loss if loss.element_size() >= 4 else loss.astype("float32")

    def device_memory(self) -> int | None:
        device = self._paddle.device
        return int(device.cuda.max_memory_allocated()) if device.get_device().startswith("gpu") else None

    def device_kind(self) -> str:
        return str(self._paddle.device.get_device().partition(":")[0])

    def follow_calls(self, before: Callable[..., None], after: Callable[..., None]) -> Callable[[], None]:
        layers = self._paddle.nn.Layer
        original = layers.__call__

        def call(forward: Function, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not self._paddle.in_dynamic_mode():
                return forward(layer, *args, **kwargs)
            before(layer)
            output = forward(layer, *args, **kwargs)
            after(layer, (args, kwargs), output)
            return output

        wrap(layers, "__call__", call)
        return lambda: setattr(layers, "__call__", original)

    def is_training(self) -> bool:
        return bool(self._paddle.is_grad_enabled())

    def needs_gradient(self, tensor: Any) -> bool:
        return not tensor.stop_gradient

    def hidden_formats(self, modules: Sequence[Any]) -> set[str]:
        """Paddle allows TF32 on a GPU unless it is told not to."""
        return {"tf32"} if self.device_kind() == "gpu" else set()

    def count(self, tensor: Any) -> int:
        return int(math.prod(tensor.shape))

    def shards(self, name: str, parameter: Any, tensor: Any, modules: Sequence[Any]) -> list[Shard]:
        parts, size = [] if tensor.is_dist() else self.parts(tensor), self.count(tensor)
        return [Shard(name, size, size, "0", _at_the_start(part).reshape([-1])) for part in parts]

    def sums(self, tensors: Sequence[Any]) -> list[Any]:
        return [self._paddle.stack([one.astype("float32").sum() for one in tensors])] if tensors else []

    def padded(self, flat: Any, before: int, after: int) -> Any:
        return self._paddle.nn.functional.pad(flat.astype("float32"), [before, after])

    def columns_and_norm(self, tensor: Any) -> tuple[Any, Any]:
        rows = tensor.astype("float32").reshape([-1, tensor.shape[-1] if tensor.ndim > 1 else 1])
        with self._paddle.amp.auto_cast(enable=False):
            return rows.sum(0), rows.square().sum().sqrt()

    def values_at(self, flat: Any, places: Sequence[int]) -> list[float]:
        return list(self._paddle.gather(flat, self.vector(places, flat)).astype("float32").tolist())

    def gradient_factor(self) -> Any:
        return None

    def is_saved(self, module: Any, buffer: str) -> bool:
        return buffer not in module._non_persistable_buffer_names_set


class PaddleEngine(Engine):
    def rates(self) -> list[float]:
        return [float(self.optimizer.get_lr())]

    def settings(self) -> list[dict[str, float]]:
        own = {name: getattr(self.optimizer, f"_{name}", None) for name in _SETTINGS}
        return numbers_in([own])

    def parameters(self) -> list[Any]:
        listed = getattr(self.optimizer, "_parameter_list", None) or []
        return [one for entry in listed for one in (entry["params"] if isinstance(entry, dict) else [entry])]

    def state(self, parameter: Any) -> list[Any]:
        return [own[parameter.name] for own in self.optimizer._accumulators.values() if parameter.name in own]


def _at_the_start(tensor: Any) -> Any:
    """Paddle's view as another type miscounts an offset, and then reads past the tensor's memory."""
    return tensor.clone().contiguous() if getattr(tensor, "offset", 1) else tensor.contiguous()


def follow(paddle: Any, steps: Steps, probe: Probe) -> None:
    framework = Paddle(paddle)
    wrapped: set[type] = set()

    def step(original: Function, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not paddle.in_dynamic_mode():
            return original(optimizer, *args, **kwargs)
        return steps.step(framework, PaddleEngine(optimizer), lambda: original(optimizer, *args, **kwargs))

    def wrap_steps_of(kind: type) -> None:
        """Several optimizers have a `step` of their own, and so may the trainer's."""
        for owner in set(kind.__mro__) - wrapped:
            wrapped.add(owner)
            for name in {"step", "minimize"} & vars(owner).keys():
                wrap(owner, name, step)

    def made(kind: type, /, *_: Any, **__: Any) -> Any:
        """AdamW does not call its base class's `__init__`."""
        probe.safely(wrap_steps_of, kind)
        optimizer: Any = object.__new__(kind)
        steps.add_optimizer(framework, optimizer, PaddleEngine)
        return optimizer

    def backward(original: Function, tensors: Any, /, *args: Any, **kwargs: Any) -> Any:
        losses = tensors if isinstance(tensors, (list, tuple)) else [tensors]
        return steps.backward(framework, losses, lambda: original(tensors, *args, **kwargs))

    def next_batch(original: Function, iterator: Any) -> Any:
        began = time.perf_counter()
        batch = original(iterator)
        if paddle.in_dynamic_mode():
            steps.batch(framework, batch, time.perf_counter() - began)
            steps.in_detail(framework, lambda details: details.inputs.add_batch(iterator, batch))
        return batch

    def loading(load: Function, layer: Any, /, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        result = load(layer, state_dict, *args, **kwargs)
        if steps.transfers and result:
            probe.safely(steps.transfers.note_load, layer, len(state_dict), *result)
        return result

    def saving(save: Function, /, obj: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if steps.transfers and paddle.in_dynamic_mode():
            probe.safely(steps.transfers.note_save, framework, steps.count, str(path), obj)
        return save(obj, path, *args, **kwargs)

    if steps.transfers:
        wrap(paddle, "save", saving)
        for name in ("set_state_dict", "set_dict", "load_dict"):
            wrap(paddle.nn.Layer, name, loading)
    paddle.optimizer.Optimizer.__new__ = staticmethod(made)
    wrap(paddle.Tensor, "backward", backward)
    wrap(paddle.autograd, "backward", backward)
    loaders = paddle.io.dataloader.dataloader_iter
    for kind in (loaders._DataLoaderIterSingleProcess, loaders._DataLoaderIterMultiProcess):
        wrap(kind, "__next__", next_batch)
