"""One rank of a torch job, on the device that the recipe chose."""

from __future__ import annotations

import importlib
import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from repro.devices.kinds import CPU, KINDS, NPU, DeviceKind
from repro.errors import ReproError
from repro.messages import counted
from repro.smoke.files import replacing

_PEER_TIME_LIMIT = timedelta(minutes=5)
_GRADIENT_SCALE = 1024.0


@dataclass(frozen=True)
class Job:
    kind: DeviceKind
    device: torch.device
    rank: int
    world_size: int

    def autocast(self, dtype: torch.dtype, wanted: bool = True) -> AbstractContextManager[object]:
        return torch.autocast(self.kind.name, dtype) if wanted and self.kind.mixed_precision else nullcontext()

    def grad_scaler(self, wanted: bool) -> torch.amp.GradScaler:
        """float16 gradients underflow unless the loss is scaled. torch_npu has a scaler of its own."""
        enabled = wanted and self.kind.mixed_precision
        if self.kind is NPU:
            return importlib.import_module("torch_npu.npu.amp").GradScaler(init_scale=_GRADIENT_SCALE, enabled=enabled)
        return torch.amp.GradScaler(self.kind.name, init_scale=_GRADIENT_SCALE, enabled=enabled)

    def total(self, *values: float) -> list[float]:
        """Sums over all ranks. HCCL has no float64."""
        summed = torch.tensor(values, dtype=torch.float32).to(self.device)
        dist.all_reduce(summed)
        return summed.cpu().tolist()

    def replicate(self, model: torch.nn.Module) -> torch.nn.Module:
        return torch.nn.parallel.DistributedDataParallel(model)

    def say(self, line: str) -> None:
        if self.rank == 0:
            print(line, flush=True)

    def save(self, state: dict[str, Any], path: Path) -> None:
        if self.rank == 0:
            with replacing(path) as file:
                torch.save(_on_cpu(state), file)

    def __str__(self) -> str:
        return (
            f"device {self.device}, backend {self.kind.backend}, {counted(self.world_size, 'rank')}, "
            f"torch {torch.__version__}"
        )


@contextmanager
def start_job(seed: int) -> Iterator[Job]:
    """Join the job that torchrun started."""
    if "LOCAL_RANK" not in os.environ:
        raise ReproError("this trainer is started by torchrun; run `repro RECIPE --smoke`")
    kind = KINDS[os.environ.get("REPRO_SMOKE_DEVICE", "cpu")]
    device = _claim_device(kind, int(os.environ["LOCAL_RANK"]))
    # The order of a sum, and so its rounding, depends on the number of threads.
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(seed)
    dist.init_process_group(kind.backend, timeout=_PEER_TIME_LIMIT)
    try:
        job = Job(kind, device, dist.get_rank(), dist.get_world_size())
        yield job
        # No rank may leave while another still needs it.
        job.total(0)
    except ReproError as error:
        _tell_torchrun(str(error))
        raise
    finally:
        dist.destroy_process_group()


def _tell_torchrun(message: str) -> None:
    """It then ends its long report with this as the root cause."""
    if path := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        details = {"py_callstack": message, "timestamp": str(int(time.time()))}
        Path(path).write_text(json.dumps({"message": {"message": message, "extraInfo": details}}))


def _claim_device(kind: DeviceKind, index: int) -> torch.device:
    if kind is CPU:
        return torch.device("cpu")
    if kind is NPU:
        try:
            importlib.import_module("torch_npu")
        except ImportError as error:
            raise ReproError(f"--device npu: torch_npu does not import ({error}); `repro doctor` says why") from None
    module = getattr(torch, kind.name)
    count = module.device_count() if module.is_available() else 0
    if index >= count:
        raise ReproError(f"--device {kind.name}: torch sees {counted(count, 'device')}, too few for local rank {index}")
    module.set_device(index)
    return torch.device(kind.name, index)


def _on_cpu(value: Any) -> Any:
    """A checkpoint should load on any device."""
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.cpu() if isinstance(value, torch.Tensor) else value


def load_state(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ReproError(f"there is no checkpoint {path} to resume from; train up to it first")
    return torch.load(path, map_location="cpu", weights_only=True)


def load_weights(model: torch.nn.Module, weights: dict[str, torch.Tensor]) -> None:
    if {name: tensor.shape for name, tensor in model.state_dict().items()} != {n: t.shape for n, t in weights.items()}:
        raise ReproError(
            "the checkpoint is of a model with other sizes; resume with the flags that it was trained with"
        )
    model.load_state_dict(weights)


def pad_rows(rows: Sequence[Sequence[int]]) -> torch.Tensor:
    """Fill the shorter rows with zeros at their end, where causal attention cannot see them."""
    length = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (length - len(row))] for row in rows], dtype=torch.long)


def cosine_schedule(step: int, total_steps: int, warmup_ratio: float) -> float:
    """The share of the peak learning rate after `step` updates."""
    warmup_steps = int(total_steps * warmup_ratio)
    if step < warmup_steps:
        return step / warmup_steps
    return 0.5 * (1 + math.cos(math.pi * (step - warmup_steps) / max(1, total_steps - warmup_steps)))


def set_learning_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate * group.get("lr_scale", 1.0)


def check_finite(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise ReproError(f"the loss is {loss} at step {step}; lower the learning rate, or suspect this stack")
