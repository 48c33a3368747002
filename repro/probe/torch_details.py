"""The hooks in torch that only the notes on a step's inputs and values need."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Callable

from .imports import wrap, wrap_in_subclasses
from .state import Probe
from .steps import Steps
from .torch_engine import TorchEngine

if TYPE_CHECKING:
    from .of_torch import Torch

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
        note(lambda details: details.inputs.begin_epoch(iterator, loader, False))
        init(iterator, loader)
        # It has drawn the seed of its workers.
        note_draws("data" if loader.num_workers else "")

    def resetting(reset: Function, iterator: Any, loader: Any, first_iter: bool = False) -> None:
        if not first_iter:
            note(lambda details: details.inputs.begin_epoch(iterator, loader, True))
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
        note(lambda details: details.inputs.add_batch(iterator, bool(iterator._num_workers)))
        return batch

    def clipping(clip: Function, /, *args: Any, **kwargs: Any) -> Any:
        before_clipping(framework, partial(TorchEngine, framework))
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
        for owner in (torch.nn.utils, torch.nn.utils.clip_grad):
            for name in _CLIPPERS & vars(owner).keys():
                wrap(owner, name, clipping, framework.is_compiling)
        probe.after_import(
            "torch.distributed.fsdp", lambda fsdp: wrap(fsdp.FullyShardedDataParallel, "clip_grad_norm_", clipping)
        )
