"""Qwen3 under FSDP, and checkpoints that any number of ranks can resume."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import torch
from torch.distributed import fsdp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from transformers import Qwen3Config, Qwen3ForCausalLM

from repro.errors import ReproError
from repro.smoke.files import write_text
from repro.smoke.torch_job import Job, load_state

_LATEST, _STATE = "latest_checkpointed_iteration.txt", "state.pt"
_WHOLE = StateDictOptions(full_state_dict=True)


def build_model(folder: Path, seed: int) -> torch.nn.Module:
    """Load the folder's weights, or draw new ones where it has only a config."""
    if not (folder / "config.json").is_file():
        raise ReproError(f"model.partial_pretrain: {folder} has no config.json; --smoke downloads nothing")
    if any(folder.glob("*.safetensors")):
        return Qwen3ForCausalLM.from_pretrained(folder).float()
    model = Qwen3ForCausalLM(Qwen3Config.from_pretrained(folder))
    # Drawn here, since transformers' own order of initialisation changes between releases.
    generator = torch.Generator().manual_seed(seed)
    for _, parameter in sorted(model.named_parameters()):
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.02, generator=generator)
    return model


def shard(model: Any, strategy: str, job: Job) -> Any:
    mesh = init_device_mesh(job.kind.name, (job.world_size,))
    # Moving to an out-of-tree device can replace the parameters, which unties the output layer from the embedding.
    model.to(job.device).tie_weights()
    if strategy == "fsdp2":
        for part in (*model.model.layers, model):
            fsdp.fully_shard(part, mesh=mesh)
        return model
    # With each checkpoint, FSDP would warn of its own internals, and that one rank has nothing to shard.
    warnings.filterwarnings("ignore", message="(?s).*(NO_SHARD|_get_pg_default_device|Multiple backends)")
    policy = ModuleWrapPolicy({type(model.model.layers[0])})
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=job.device, device_mesh=mesh)


def clip_gradients(model: Any, largest_norm: float) -> None:
    if isinstance(model, fsdp.FullyShardedDataParallel):
        model.clip_grad_norm_(largest_norm)
    else:
        torch.nn.utils.clip_grad_norm_(model.parameters(), largest_norm)


def local_share(model: Any) -> int:
    """How many parameters this rank holds."""
    return sum((p.to_local() if hasattr(p, "to_local") else p).numel() for p in model.parameters())


def save(model: Any, optimizer: torch.optim.Optimizer, step: int, folder: Path, job: Job) -> None:
    weights, moments = get_state_dict(model, optimizer, options=_WHOLE)
    job.save({"model": weights, "optimizer": moments, "step": step}, folder / f"global_step_{step}" / _STATE)
    if job.rank == 0:
        write_text(folder / _LATEST, str(step))


def resume(model: Any, optimizer: torch.optim.Optimizer, settings: Any) -> int:
    """Load what `trainer.resume_mode` asks for, and return its step."""
    latest = Path(settings.default_local_dir, _LATEST)
    if settings.resume_mode == "resume_path":
        folder = Path(str(settings.resume_from_path))
    elif settings.resume_mode == "auto" and latest.exists():
        folder = latest.with_name(f"global_step_{latest.read_text().strip()}")
    else:
        return 0
    state = load_state(folder / _STATE)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"], options=_WHOLE
    )
    return state["step"]
