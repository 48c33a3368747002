"""The probe's hooks in torch. Nothing here depends on the kind of device."""

from __future__ import annotations

import atexit
import importlib
import inspect
import sys
import time
from _thread import get_ident
from functools import partial
from typing import Any, Callable, Hashable, Sequence

from .framework import Framework, Place, Shard
from .imports import wrap, wrap_in_subclasses
from .names import top_modules
from .state import Probe, rank_by_variables
from .steps import Steps
from .torch_engine import TorchEngine
from .torch_shards import Shards, data_rank_of, has_memory, replicas_in

Function = Callable[..., Any]
_EXIT_PAUSE_SECONDS = 0.05
# The modules of the stacks that have a step of their own, and the file that has the Engine of each.
_STACKS = {
    "deepspeed.runtime.engine": "of_deepspeed",
    "megatron.core.optimizer.optimizer": "of_megatron",
    "megatron.core.pipeline_parallel.schedules": "of_megatron",
}


class Torch(Framework):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._plain = (torch.Tensor, torch.nn.Parameter)
        self._integers = {1: torch.uint8, 2: torch.int16}
        # A loss that a GradScaler has just scaled, by id, and the loss itself.
        self.unscaled: tuple[int, Any] = (0, None)
        # The last one that has scaled a loss, and the one whose `step` is running.
        self.scaler: Any = None
        self.stepping_scaler: Any = None
        # During the backward pass of an engine that scales the loss itself.
        self.engines_scale: float | None = None
        self.autocast_formats: set[str] = set()
        self._shards = Shards()
        # Unlike `is_compiling`, it is true only in code that Dynamo traces, and not in other threads meanwhile.
        self.is_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self._torch.Tensor)

    def is_plain(self, value: Any) -> bool:
        return type(value) in self._plain

    def parts(self, tensor: Any) -> Sequence[Any]:
        if type(tensor) not in self._plain and hasattr(tensor, "__tensor_flatten__"):
            inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
            return [part for one in inner if self.is_tensor(one) for part in self.parts(one)]
        if tensor.is_nested:
            return list(tensor.detach().unbind())
        if tensor.is_sparse:
            return [tensor._indices(), tensor._values()]
        # FSDP frees the memory of a parameter, and keeps its shape.
        is_readable = tensor.layout is self._torch.strided and not (tensor.is_meta or tensor.is_quantized)
        is_readable = is_readable and has_memory(tensor)
        return [tensor.detach() if tensor.requires_grad else tensor] if is_readable else []

    def device(self, tensor: Any) -> Hashable:
        return tensor.device  # type: ignore[no-any-return]

    def lanes(self, tensor: Any) -> Any:
        flat = tensor.contiguous().view(-1)
        if flat.stride(0) != 1:
            flat = flat.as_strided(flat.shape, (1,))
        return flat.view(self._integers.get(tensor.element_size(), self._torch.int32))

    def is_on_the_cpu(self, tensor: Any) -> bool:
        return bool(tensor.device.type == "cpu")

    def row_sums(self, lanes: Any, weights: Any) -> Any:
        return lanes.view(-1, len(weights)).long().mul_(weights).sum(1)

    def joined(self, vectors: Sequence[Any]) -> Any:
        return self._torch.cat(list(vectors)).long()

    def vector(self, numbers: Sequence[int], like: Any) -> Any:
        return self._torch.tensor(numbers, dtype=self._torch.int64, device=like.device)

    def sums_at(self, vector: Any, places: Any) -> Any:
        return vector.cumsum(0).index_select(0, places)

    def is_made(self, tensor: Any) -> bool:
        return not isinstance(tensor, self._torch.nn.parameter.UninitializedTensorMixin)

    def place(self) -> Place:
        group = self._torch.distributed
        is_joined = group.is_available() and group.is_initialized()
        rank, world = (group.get_rank(), group.get_world_size()) if is_joined else (rank_by_variables(), 1)
        return Place("torch", rank, world, self._torch.get_num_threads())

    def kernels(self) -> dict[str, str]:
        backends = self._torch.backends
        found = {"dispatch": str(getattr(getattr(backends, "cpu", None), "get_cpu_capability", str)())}
        if device := self._accelerator():
            found["tf32"] = str(_allows_tf32(backends.cuda.matmul) or _allows_tf32(getattr(device, "matmul", None)))
        return found

    def replicas(self, modules: Sequence[Any]) -> dict[int, int]:
        return replicas_in(self._torch, modules)

    def is_shard(self, parameter: Any) -> bool:
        is_marked = any(getattr(parameter, name, False) for name in ("tensor_model_parallel", "_fsdp_flattened"))
        return is_marked or any(not one.is_replicate() for one in getattr(parameter, "placements", ()))

    def data_rank(self, modules: Sequence[Any]) -> int | None:
        return data_rank_of(self._torch, modules)

    def broadcast_in(self, loss: Any) -> list[int] | None:
        from .torch_graph import broadcast_in

        return broadcast_in(loss)

    def are_gradients_scaled(self) -> bool:
        if self.scaler is None or not self.scaler.is_enabled():
            return False
        return all(state["stage"].name == "READY" for state in self.scaler._per_optimizer_states.values())

    def state_of(self, optimizer: Any, tensor: Any) -> list[Any]:
        state = optimizer.state.get(tensor, {})
        # A checkpoint may restore them in another order.
        return [state[key] for key in sorted(state, key=str) if self.is_tensor(state[key])]

    def rank_in(self, group: Any) -> int:
        return int(self._torch.distributed.get_rank(group))

    def top_modules(self) -> list[Any]:
        return top_modules(self._torch.nn.Module, lambda module: vars(module).get("_modules", {}).values())

    def named_modules(self, module: Any) -> list[tuple[str, Any]]:
        return list(module.named_modules())

    def as_loss(self, tensor: Any) -> Any:
        if self.unscaled[0] == id(tensor):
            tensor, self.unscaled = self.unscaled[1], (0, None)
        parts = self.parts(tensor) if self.is_tensor(tensor) else ()
        if len(parts) != 1 or parts[0].numel() != 1 or not parts[0].is_floating_point():
            return None
        loss = parts[0].reshape(1).to(self._torch.promote_types(parts[0].dtype, self._torch.float32), copy=True)
        return loss / self.engines_scale if self.engines_scale else loss

    def device_memory(self) -> int | None:
        device = self._accelerator()
        return int(device.max_memory_allocated()) if device else None

    def device_kind(self) -> str:
        device = self._accelerator()
        return str(device.__name__.rpartition(".")[2]) if device else "cpu"

    def follow_calls(self, before: Callable[..., None], after: Callable[..., None]) -> Callable[[], None]:
        hooks = self._torch.nn.modules.module
        is_compiling = getattr(getattr(self._torch, "compiler", None), "is_compiling", lambda: False)

        def before_forward(module: Any, args: Any) -> None:
            if not is_compiling():
                before(module)

        def after_forward(module: Any, *rest: Any) -> None:
            if not is_compiling():
                after(module, rest[:-1], rest[-1])

        has_kwargs = "with_kwargs" in inspect.signature(hooks.register_module_forward_hook).parameters
        handles = [
            hooks.register_module_forward_pre_hook(before_forward),
            hooks.register_module_forward_hook(after_forward, **({"with_kwargs": True} if has_kwargs else {})),
        ]

        def end() -> None:
            for handle in handles:
                handle.remove()
                # torch leaves this entry behind, and torch.compile would go on to warn of global hooks.
                getattr(hooks, "_global_forward_hooks_with_kwargs", {}).pop(handle.id, None)

        return end

    def is_training(self) -> bool:
        return bool(self._torch.is_grad_enabled())

    def needs_gradient(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def hidden_formats(self, modules: Sequence[Any]) -> set[str]:
        torch, formats = self._torch, set(self.autocast_formats)
        if not (device := self._accelerator()):
            return formats
        # These take TF32 on a GPU, and HF32 on an NPU, unless they are told not to.
        by_default = any(isinstance(one, (torch.nn.modules.conv._ConvNd, torch.nn.RNNBase)) for one in modules)
        if by_default or _allows_tf32(torch.backends.cuda.matmul) or _allows_tf32(getattr(device, "matmul", None)):
            formats.add("tf32")
        return formats

    def count(self, tensor: Any) -> int:
        return 0 if tensor.is_nested else int(tensor.numel())

    def shards(self, name: str, parameter: Any, tensor: Any, modules: Sequence[Any]) -> list[Shard]:
        return self._shards.of(name, parameter, tensor, modules)

    def sums(self, tensors: Sequence[Any]) -> list[Any]:
        torch = self._torch
        kinds: dict[Hashable, list[Any]] = {}
        for one in tensors:
            kinds.setdefault((one.device, one.dtype), []).append(one)
        return [torch.stack(self._sums_of_one_kind(own)).float() for own in kinds.values()]

    def _sums_of_one_kind(self, tensors: list[Any]) -> Any:
        if tensors[0].element_size() == 1:
            return [one.float().sum() for one in tensors]
        if tensors[0].device.type == "cuda":
            return self._torch._foreach_norm(tensors, 1)
        return [one.sum() for one in tensors]

    def padded(self, flat: Any, before: int, after: int) -> Any:
        return self._torch.constant_pad_nd(flat.float(), (before, after))

    def columns_and_norm(self, tensor: Any) -> tuple[Any, Any]:
        rows = tensor.float().reshape(-1, tensor.shape[-1] if tensor.ndim > 1 else 1)
        return rows.sum(0), self._torch.linalg.vector_norm(rows)

    def values_at(self, flat: Any, places: Sequence[int]) -> list[float]:
        return list(flat.index_select(0, self.vector(places, flat)).float().tolist())

    def gradient_factor(self) -> Any:
        scale: Any = self.engines_scale or getattr(self.scaler, "_scale", None)
        return None if scale is None else 1 / scale

    def is_split(self, module: Any) -> bool:
        weights = [one for one in module._parameters.values() if one is not None]
        # While FSDP calls a module, it has gathered the weights.
        return any(self.is_shard(one) and not hasattr(one, "_fsdp_flattened") for one in weights)

    def is_saved(self, module: Any, buffer: str) -> bool:
        return buffer not in getattr(module, "_non_persistent_buffers_set", ())

    def is_capturing(self) -> bool:
        # Releases of torch_npu that cannot capture a graph lack it.
        is_capturing = getattr(self._accelerator(), "is_current_stream_capturing", None)
        return bool(is_capturing and is_capturing())

    def _accelerator(self) -> Any:
        # `transfer_to_npu` makes `torch.cuda` answer for the NPU.
        devices = (getattr(self._torch, kind, None) for kind in ("npu", "cuda"))
        return next((device for device in devices if device and device.is_initialized()), None)


def _allows_tf32(settings: Any) -> bool:
    """torch raises where its old switch is read after the new one was set."""
    if (precision := getattr(settings, "fp32_precision", None)) is not None:
        return bool(precision == "tf32")
    return bool(getattr(settings, "allow_tf32", False) or getattr(settings, "allow_hf32", False))


def follow(torch: Any, steps: Steps, probe: Probe) -> None:
    framework = steps.compiled.framework = Torch(torch)
    # Dynamo must neither trace a hook, nor be loaded for its sake.
    uncompiled = getattr(torch, "_disable_dynamo", lambda function: function)

    def outside_graphs(function: Function) -> Function:
        disabled = uncompiled(lambda *args: function(*args))
        return lambda *args: (disabled if "torch._dynamo" in sys.modules else function)(*args)

    def made(init: Function, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        init(optimizer, *args, **kwargs)
        steps.add_optimizer(framework, optimizer, partial(TorchEngine, framework))

    open_steps, note_batch = _OpenSteps(steps), outside_graphs(steps.batch)

    @outside_graphs
    def around_backward(losses: Any, backward: Callable[[], Any]) -> Any:
        open_steps.drop_the_failed()
        return steps.backward(framework, losses, backward)

    def backward(original: Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        # `torch.autograd.grad` comes this way too.
        if not kwargs.get("accumulate_grad", True):
            return original(tensors, *args, **kwargs)
        losses = tensors if isinstance(tensors, (list, tuple)) else [tensors]
        return around_backward(losses, lambda: original(tensors, *args, **kwargs))

    def next_batch(original: Function, iterator: Any) -> Any:
        began = time.perf_counter()
        batch = original(iterator)
        note_batch(framework, batch, time.perf_counter() - began)
        return batch

    def scale(original: Function, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        if framework.is_tensor(outputs):
            framework.unscaled, framework.scaler = (id(scaled), outputs.detach()), scaler
        return scaled

    def scaled_step(original: Function, scaler: Any, /, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not scaler.is_enabled() or not isinstance(optimizer, torch.optim.Optimizer):
            return original(scaler, optimizer, *args, **kwargs)
        return under_a_scaler(scaler, optimizer, lambda: original(scaler, optimizer, *args, **kwargs))

    @outside_graphs
    def under_a_scaler(scaler: Any, optimizer: Any, step: Callable[[], Any]) -> Any:
        framework.stepping_scaler = scaler
        try:
            return steps.scaled_step(framework, TorchEngine(framework, optimizer, is_skipped=True), step)
        finally:
            framework.stepping_scaler = None

    def follow_stack(module: Any) -> None:
        adapter = importlib.import_module(f".{_STACKS[module.__name__]}", __package__)
        adapter.follow(module, framework, steps, probe.even_if_off)

    scalers = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    _follow_optimizers(framework, steps, open_steps, outside_graphs)
    wrap(torch.optim.Optimizer, "__init__", made)
    # TorchScript and Dynamo know the public function by its identity. Before torch 2.3 there is no other.
    has_private = hasattr(torch.autograd, "_engine_run_backward")
    wrap(torch.autograd, "_engine_run_backward" if has_private else "backward", backward)
    # torch_npu sets its own `__next__` at each epoch, and its scaler overrides both methods.
    wrap_in_subclasses(torch.utils.data.dataloader._BaseDataLoaderIter, "_next_data", next_batch)
    wrap_in_subclasses(scalers, "step", scaled_step)
    for name in _STACKS:
        probe.after_import(name, follow_stack)
    if probe.options.is_a_test:
        # A rank aborts if Python exits while a thread of gloo waits to free a collective, which leaves no verdict.
        atexit.register(time.sleep, _EXIT_PAUSE_SECONDS)
    if steps.is_full:
        wrap_in_subclasses(scalers, "scale", scale, framework.is_compiling)
    if probe.options.has_details:
        from .torch_details import follow_details

        follow_details(torch, framework, steps, probe, outside_graphs)
    if probe.options.kept_batches:
        from .torch_loaders import cut_long_loaders

        cut_long_loaders(torch, probe)


class _OpenSteps:
    """torch calls no hook after a step that raises, so only the stack shows that one has ended."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._file = steps, sys.modules["torch.optim.optimizer"].__file__
        self._threads: list[int] = []

    def enter(self) -> None:
        self.drop_the_failed(is_inside_one=True)
        self._threads.append(get_ident())

    def leave(self) -> None:
        del self._threads[-1:]

    def drop_the_failed(self, is_inside_one: bool = False) -> None:
        if self._threads[-1:] != [get_ident()]:
            return
        frame: Any = sys._getframe()
        running = -is_inside_one
        while frame := frame.f_back:
            running += frame.f_code.co_filename == self._file and "wrapper" in frame.f_code.co_name
        if 0 <= running < len(self._threads):
            self._steps.abandon_steps(len(self._threads) - running)
            del self._threads[running:]


def _follow_optimizers(
    framework: Torch, steps: Steps, open_steps: _OpenSteps, outside_graphs: Callable[[Function], Function]
) -> None:
    is_compiling, compiled = framework.is_compiling, steps.compiled
    compiled.engine_of = lambda optimizer: TorchEngine(framework, optimizer)

    @outside_graphs
    def note_before(optimizer: Any) -> None:
        open_steps.enter()
        steps.before_step(framework, TorchEngine(framework, optimizer))

    @outside_graphs
    def note_after(optimizer: Any) -> None:
        open_steps.leave()
        steps.after_step(framework, TorchEngine(framework, optimizer))

    def may_break_the_graph() -> bool:
        """Only the full probe needs to, for the gradients, and only where the trainer allows it."""
        tracer = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx()
        return steps.is_full and not (tracer.one_graph or getattr(tracer, "error_on_graph_break", False))

    # Dynamo calls it as it traces. This is `torch.compiler.assume_constant_result`, which would load Dynamo.
    vars(may_break_the_graph)["_dynamo_marked_constant"] = True

    def before_step(optimizer: Any, *_: Any) -> None:
        if not is_compiling() or may_break_the_graph():
            note_before(optimizer)

    def after_step(optimizer: Any, *_: Any) -> None:
        if not is_compiling() or may_break_the_graph():
            note_after(optimizer)
        else:
            compiled.optimizer = optimizer

    hooks = sys.modules["torch.optim.optimizer"]
    hooks.register_optimizer_step_pre_hook(before_step)
    hooks.register_optimizer_step_post_hook(after_step)
