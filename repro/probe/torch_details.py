"""The hooks in torch that only the notes on a step's inputs and values need."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Callable

from .imports import wrap, wrap_in_subclasses
from .state import Probe
from .steps import Steps
from .torch_loaders import follow_workers, is_shuffled

if TYPE_CHECKING:
    from .of_torch import Torch
    from .transfers import Transfers

Function = Callable[..., Any]
_CLIPPERS = {"clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_"}


def follow_details(
    torch: Any, framework: Torch, steps: Steps, probe: Probe, outside_graphs: Callable[[Function], Function]
) -> None:
    note = partial(outside_graphs(steps.in_detail), framework)
    before_clipping = outside_graphs(steps.before_clipping)

    def note_draws(place: str = "") -> None:
        note(lambda details: details.inputs.note_draws(place))

    def making(init: Function, iterator: Any, loader: Any) -> None:
        note_draws()
        note(lambda details: details.inputs.begin_epoch(iterator, loader, is_shuffled(loader), False))
        init(iterator, loader)
        # It has drawn the seed of its workers.
        note_draws("data" if loader.num_workers else "")

    def resetting(reset: Function, iterator: Any, loader: Any, first_iter: bool = False) -> None:
        if not first_iter:
            note(lambda details: details.inputs.begin_epoch(iterator, loader, is_shuffled(loader), True))
        reset(iterator, loader, first_iter)

    def next_index(original: Function, iterator: Any) -> Any:
        note_draws()
        indices = original(iterator)
        note_draws("sampler")
        note(lambda details: details.inputs.add_indices(iterator, indices))
        return indices

    def next_batch(original: Function, iterator: Any) -> Any:
        note(lambda details: setattr(details, "is_paused", True))
        try:
            batch = original(iterator)
        finally:
            note(lambda details: setattr(details, "is_paused", False))
        note_draws("data")
        note(lambda details: details.inputs.add_batch(iterator, batch))
        return batch

    def clipping(clip: Function, /, *args: Any, **kwargs: Any) -> Any:
        limits = (*args[1:2], *(kwargs[name] for name in ("max_norm", "clip_value") if name in kwargs))
        before_clipping(framework, next(iter(limits), None))
        return clip(*args, **kwargs)

    def entering(enter: Function, autocast: Any) -> Any:
        if getattr(autocast, "_enabled", False):
            framework.autocast_formats.add(str(autocast.fast_dtype).rpartition(".")[2])
        return enter(autocast)

    iterators = torch.utils.data.dataloader._BaseDataLoaderIter
    wrappers: dict[str, Function] = {
        "__init__": making,
        "_reset": resetting,
        "_next_index": next_index,
    }
    for name, wrapper in wrappers.items():
        wrap(iterators, name, wrapper)
    wrap_in_subclasses(iterators, "_next_data", next_batch)
    if probe.options.level == "modules":
        wrap(torch.autocast, "__enter__", entering, framework.is_compiling)
    if probe.options.notes_inputs:
        _follow_restoring(torch, probe)
    if steps.transfers:
        _follow_transfers(torch, framework, steps, steps.transfers, probe)
        follow_workers(torch, probe)
    if probe.options.level == "modules" or probe.options.finds_faults:
        for owner in (torch.nn.utils, torch.nn.utils.clip_grad):
            for name in _CLIPPERS & vars(owner).keys():
                wrap(owner, name, clipping, framework.is_compiling)
        probe.after_import(
            "torch.distributed.fsdp", lambda fsdp: wrap(fsdp.FullyShardedDataParallel, "clip_grad_norm_", clipping)
        )


def _follow_restoring(torch: Any, probe: Probe) -> None:
    """Advice must not ask for what the trainer does already."""

    def loading(part: str, load: Function, /, *args: Any, **kwargs: Any) -> Any:
        probe.safely(probe.events.write, {"event": "restored", "part": part})
        return load(*args, **kwargs)

    kinds = {
        "optimizer": torch.optim.Optimizer,
        "schedule": torch.optim.lr_scheduler.LRScheduler,
        "scaler": getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler,
    }
    for part, kind in kinds.items():
        wrap_in_subclasses(kind, "load_state_dict", partial(loading, part))
    wrap(torch.nn.Module, "load_state_dict", partial(loading, "weights"))


def _follow_transfers(torch: Any, framework: Torch, steps: Steps, transfers: Transfers, probe: Probe) -> None:
    def loading(load: Function, module: Any, /, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        result = load(module, state_dict, *args, **kwargs)
        probe.safely(lambda: transfers.note_load(module, len(state_dict), *result))
        return result

    def saving(save: Function, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        probe.safely(transfers.note_save, framework, steps.count, steps.files.state_path, value)
        return save(value, *args, **kwargs)

    def saving_safely(save_file: Function, /, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        probe.safely(transfers.note_save, framework, steps.count, str(filename), tensors)
        return save_file(tensors, filename, *args, **kwargs)

    wrap(torch.nn.Module, "load_state_dict", loading)
    wrap(torch.serialization, "_save", saving)
    probe.after_import("safetensors.torch", lambda module: wrap(module, "save_file", saving_safely))
