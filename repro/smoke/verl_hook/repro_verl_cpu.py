"""Lets verl's unedited SFT trainers run on a CPU. verl imports this through VERL_USE_EXTERNAL_MODULES.

It runs in verl's own Python, so it imports nothing from repro.
"""

from __future__ import annotations

import importlib.util
import os
from typing import Any

import repro_verl_engine
import torch
import transformers
import verl.utils.device
from torch.distributed.fsdp import FullyShardedDataParallel
from transformers.integrations import flash_attention
from verl.utils import attention_utils


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *_: Any,
    position_ids: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    **__: Any,
) -> torch.Tensor:
    """Causal attention in flash-attn's layout. Packed sequences begin wherever the position is 0."""
    length = query.shape[1]
    allowed = torch.ones(1, length, length, dtype=torch.bool).tril()
    if attention_mask is not None:
        allowed = allowed & (attention_mask.bool().unsqueeze(1) | torch.eye(length, dtype=torch.bool))
    elif position_ids is not None:
        sequence = (position_ids == 0).cumsum(-1)
        allowed = allowed & (sequence.unsqueeze(1) == sequence.unsqueeze(2))
    heads_first = (tensor.transpose(1, 2).to(value.dtype) for tensor in (query, key, value))
    attended = torch.nn.functional.scaled_dot_product_attention(
        *heads_first, attn_mask=allowed.unsqueeze(1), scale=softmax_scale, enable_gqa=True
    )
    return attended.transpose(1, 2)


def shard_on_cpu(self: Any, *arguments: Any, **options: Any) -> None:
    # FSDP refuses to sync from rank 0 on a CPU, so every rank loads the weights itself.
    _shard(self, *arguments, **{**options, "sync_module_states": False})


_shard = FullyShardedDataParallel.__init__
FullyShardedDataParallel.__init__ = shard_on_cpu
verl.utils.device.get_nccl_backend = lambda: "gloo"
torch.cpu.empty_cache = lambda: None
_has_an_engine = not os.path.exists(os.path.join(verl.__path__[0], "trainer/fsdp_sft_trainer.py"))
if _has_an_engine:
    repro_verl_engine.give_the_cpu_a_devices_functions()
    repro_verl_engine.choose_the_cpu_platform()
# verl's helpers for Ascend are in plain torch, where those for CUDA need flash-attn.
_padding = importlib.import_module(
    next(filter(importlib.util.find_spec, ("verl.utils.npu_flash_attn_utils", "verl.utils.npu_utils")))
)
attention_utils._get_attention_functions = lambda: (
    _padding.index_first_axis,
    _padding.pad_input,
    _padding.rearrange,
    _padding.unpad_input,
)
# verl hard-codes flash_attention_2, and wraps this function for sequence parallelism.
transformers.PreTrainedModel._check_and_adjust_attn_implementation = lambda _, attn_implementation, *a, **k: (
    attn_implementation
)
flash_attention._flash_attention_forward = transformers.modeling_flash_attention_utils._flash_attention_forward = attend

# Imported last, since it reads names replaced above as it loads.
from verl.utils import fsdp_utils  # noqa: E402

_init_context = fsdp_utils.get_init_weight_context_manager
fsdp_utils.get_init_weight_context_manager = lambda **options: _init_context(**{**options, "use_meta_tensor": False})
if _has_an_engine:
    repro_verl_engine.register_the_engine()
