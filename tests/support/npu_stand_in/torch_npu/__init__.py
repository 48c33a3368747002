"""A STAND-IN for torch_npu: a torch device named `npu` whose memory and arithmetic are the CPU's.

It tests our NPU code path (device placement, backend, scaler), and says nothing about an NPU.
"""

import inspect
import os

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from torch_npu import npu

aten = torch.ops.aten
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_setup_privateuseone_for_python_backend("npu", npu)


def npu_fusion_attention(*_, **__):
    raise NotImplementedError("transformers imports this name; the stand-in has no fused attention")


def alias(tensor, device):
    """The same memory, seen as `device`."""
    owner = tensor.untyped_storage()
    with torch.no_grad():
        view = (
            torch.empty(0, dtype=tensor.dtype)
            if device == "cpu"
            else torch._C._acc.create_empty_tensor((0,), tensor.dtype)
        )
        storage = torch._C._construct_storage_from_data_pointer(owner.data_ptr(), view.device, owner.nbytes())
        storage.owner = owner
        placement = (storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNEL, view, *placement)
    return view


def run_on_cpu(op, *args, **kwargs):
    if op is aten.sum.dim_IntList and args[0].dtype is torch.int64 and "STAND_IN_SUMS_AS_FLOATS" in os.environ:
        # As torch_npu does with `jit_compile`.
        return op(args[0].float(), *args[1:]).long()
    originals = []
    may_mix = op in (aten.copy_.default, aten.index.Tensor)

    def to_cpu(value):
        if isinstance(value, torch.device) and value.type == "npu":
            return torch.device("cpu")
        if not isinstance(value, torch.Tensor):
            return value
        if value.device.type == "npu":
            originals.append((alias(value, "cpu"), value))
            return originals[-1][0]
        if value.ndim and not may_mix:
            raise RuntimeError(f"the npu stand-in got a CPU tensor in {op}")
        originals.append((value, value))
        return value

    def to_npu(value):
        if not isinstance(value, torch.Tensor):
            return value
        for view, original in originals:
            if view is value:
                return original
        return alias(value, "npu")

    return tree_map(to_npu, op(*tree_map(to_cpu, args), **tree_map(to_cpu, kwargs)))


def bind(function, op):
    return lambda *args, **kwargs: function(op, *args, **kwargs)


def metadata_only(op, *args, **kwargs):
    return op.redispatch(_CPU_KERNEL, *args, **kwargs)


_libraries = {name: torch.library.Library(name, "IMPL") for name in ("_", "aten", "c10d")}
_libraries["_"].fallback(run_on_cpu, "PrivateUse1")
_libraries["_"].fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for _op in (aten.as_strided.default, aten.view.default, aten._reshape_alias.default, aten.unfold.default):
    _libraries["aten"].impl(_op, bind(metadata_only, _op), "PrivateUse1")
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_composite = [
    name.removeprefix("aten::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("aten::")
    and _has_kernel(name, "CompositeExplicitAutogradNonFunctional")
    and _has_kernel(name, "CPU")
]
# torch would otherwise build these from parts that resize their output, which borrowed memory cannot do.
for _name in (
    *_composite,
    "copy_",
    "convolution",
    "convolution_backward",
    "arange",
    "arange.start",
    "arange.start_step",
    "abs",
):
    _base, _, _overload = _name.partition(".")
    _op = getattr(getattr(aten, _base), _overload or "default")
    _libraries["aten"].impl(_op, bind(run_on_cpu, _op), "PrivateUse1")
for _name in ("allreduce_", "broadcast_", "allgather_", "_allgather_base_", "_reduce_scatter_base_", "barrier"):
    _op = getattr(torch.ops.c10d, _name).default
    _libraries["c10d"].impl(_op, bind(run_on_cpu, _op), "PrivateUse1", allow_override=True)

# FSDP frees and regrows storage, which borrowed memory cannot do; here it stays allocated.
_resize = torch.UntypedStorage.resize_
torch.UntypedStorage.resize_ = lambda self, size: self if self.device.type == "npu" else _resize(self, size)
torch.Tensor.record_stream = lambda *_: None
dist.Backend.register_backend("hccl", dist.ProcessGroupGloo, devices=["npu", "cpu"])
_next, _iter = (
    inspect.unwrap(torch.utils.data.dataloader._BaseDataLoaderIter.__next__),
    torch.utils.data.DataLoader.__iter__,
)


def _iter_as_torch_npu_does(loader):
    """Its profiler puts back the `__next__` that it found when it was loaded."""
    iterator = _iter(loader)
    type(iterator).__next__ = _next
    return iterator


torch.utils.data.DataLoader.__iter__ = _iter_as_torch_npu_does
print("torch_npu here is a stand-in that computes on the CPU", flush=True)
