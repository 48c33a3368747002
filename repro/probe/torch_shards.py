"""Where a rank's share of a torch parameter lies in the whole one."""

from __future__ import annotations

import math
from typing import Any, Iterator, Sequence

from .framework import Shard
from .names import plain


def has_memory(tensor: Any) -> bool:
    """A view into memory that was freed still has an address, which is its offset."""
    return bool(tensor.data_ptr() > tensor.storage_offset() * tensor.element_size())


def _wrappers_in(modules: Sequence[Any], *kinds: str) -> Iterator[Any]:
    inner = (one for module in modules for one in module.modules())
    return (one for one in inner if any(kind.__name__ in kinds for kind in type(one).__mro__))


def replicas_in(torch: Any, modules: Sequence[Any]) -> dict[int, int]:
    found: dict[int, int] = {}
    for wrapper in _wrappers_in(modules, "DistributedDataParallel"):
        if hasattr(wrapper, "process_group"):
            lowest = min(torch.distributed.get_process_group_ranks(wrapper.process_group))
            ignored = getattr(wrapper, "parameters_to_ignore", ())
            found.update((id(one), lowest) for name, one in wrapper.module.named_parameters() if name not in ignored)
    for parameter in (one for module in modules for one in module.parameters()):
        if hasattr(parameter, "placements") and all(one.is_replicate() for one in parameter.placements):
            found[id(parameter)] = int(parameter.device_mesh.mesh.min())
    return found


def data_rank_of(torch: Any, modules: Sequence[Any]) -> int | None:
    for wrapper in _wrappers_in(modules, "DistributedDataParallel", "FullyShardedDataParallel"):
        if hasattr(wrapper, "process_group"):
            return int(torch.distributed.get_rank(wrapper.process_group))
    for wrapper in _wrappers_in(modules, "FSDPModule"):
        # FSDP2 puts its own dimension first.
        meshes = (one.device_mesh for one in wrapper.parameters() if hasattr(one, "placements"))
        return next((int(mesh.get_local_rank(0)) for mesh in meshes), None)
    return None


class Shards:
    def __init__(self) -> None:
        # Of FSDP's first version, by parameter: each part's name, whole size, start in the whole, and range here.
        self._flattened: dict[int, list[tuple[str | None, int, int, slice]]] = {}
        self._searched: set[int] = set()

    def of(self, name: str, parameter: Any, tensor: Any, modules: Sequence[Any]) -> list[Shard]:
        for module in modules:
            if id(module) not in self._searched:
                self._searched.add(id(module))
                self._search(module)
        tensor = tensor.detach()
        if hasattr(tensor, "placements"):
            return list(_of_a_dtensor(name, tensor))
        tensor = tensor.to_dense() if tensor.is_sparse else tensor
        # FSDP and DeepSpeed free the memory of a parameter, and keep its shape.
        if tensor.is_meta or tensor.is_complex() or hasattr(tensor, "__tensor_flatten__") or not has_memory(tensor):
            return []
        flat = tensor.reshape(-1)
        parts = self._flattened.get(id(parameter), [(None, len(flat), 0, slice(None))])
        return [
            Shard(own or name, size, len(flat[here]), str(start), flat[here], start) for own, size, start, here in parts
        ]

    def _search(self, top: Any) -> None:
        for prefix, module in top.named_modules():
            flat: Any = getattr(vars(module).get("_handle"), "flat_param", None)
            for number, info in enumerate(getattr(flat, "_shard_param_infos", ()) if flat is not None else ()):
                if info.in_shard:
                    name, size = plain(f"{prefix}.{flat._fqns[number]}".lstrip(".")), math.prod(flat._shapes[number])
                    here = slice(info.offset_in_shard, info.offset_in_shard + info.numel_in_shard)
                    self._flattened.setdefault(id(flat), []).append((name, size, info.intra_param_start_idx, here))
                    for original in (flat._params or [])[number : number + 1]:
                        self._flattened[id(original)] = [(None, size, info.intra_param_start_idx, slice(None))]


def _of_a_dtensor(name: str, tensor: Any) -> Iterator[Shard]:
    mesh, local = tensor.device_mesh, tensor._local_tensor
    starts, lengths = [0] * tensor.ndim, list(tensor.shape)
    term, factor = [], 1.0
    for axis, (placement, coordinate) in enumerate(zip(tensor.placements, mesh.get_coordinate() or ())):
        if type(placement).__name__ == "Shard":
            chunk = -(-lengths[placement.dim] // mesh.size(axis))
            skipped = min(chunk * coordinate, lengths[placement.dim])
            starts[placement.dim] += skipped
            lengths[placement.dim] = min(chunk, lengths[placement.dim] - skipped)
        elif type(placement).__name__ == "Partial" and placement.reduce_op in ("sum", "avg"):
            term.append(coordinate)
            factor /= mesh.size(axis) if placement.reduce_op == "avg" else 1
        elif not placement.is_replicate():
            return
    if list(local.shape) != lengths:
        return
    if lengths[1:] == list(tensor.shape[1:]):
        flat, start = local.reshape(-1), sum(starts[:1]) * math.prod(lengths[1:])
    else:
        whole = local.new_zeros(tensor.shape)
        whole[tuple(slice(first, first + length) for first, length in zip(starts, lengths))] = local
        flat, start = whole.view(-1), 0
    yield Shard(name, tensor.numel(), local.numel(), str(starts), flat, start, str(term or ""), factor)
