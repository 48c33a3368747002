"""One node of a Paddle job, on the device that the recipe chose."""

from __future__ import annotations

import os
from dataclasses import dataclass

import paddle

from repro.devices.kinds import KINDS
from repro.errors import ReproError


@dataclass(frozen=True)
class Job:
    rank: int
    world_size: int

    def total(self, tensor: paddle.Tensor) -> paddle.Tensor:
        if self.world_size > 1:
            paddle.distributed.all_reduce(tensor)
        return tensor


def start_job() -> Job:
    kind = KINDS[os.environ.get("REPRO_SMOKE_DEVICE", "cpu")]
    if kind.name != "cpu" and not (kind.name == "cuda" and paddle.device.cuda.device_count()):
        raise ReproError(f"--device {kind.name}: Paddle sees no such device; `repro doctor` says why")
    paddle.set_device("cpu" if kind.name == "cpu" else "gpu:0")
    if kind.name == "cuda":
        # Otherwise the gradient of a lookup is summed by atomics, in any order.
        paddle.set_flags({"FLAGS_embedding_deterministic": 1, "FLAGS_cudnn_deterministic": True})
    paddle.seed(0)

    nodes = int(os.environ.get("MPI_NODE_NUM") or 1)
    if nodes < 2:
        return Job(0, 1)
    endpoints, rank = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(","), os.environ.get("PADDLE_TRAINER_ID", "")
    if len(endpoints) != nodes or not rank.isdecimal() or int(rank) >= nodes:
        raise ReproError(
            f"MPI_NODE_NUM={nodes} needs as many PADDLE_TRAINER_ENDPOINTS, and a PADDLE_TRAINER_ID below it"
        )
    os.environ.update(PADDLE_TRAINERS_NUM=str(nodes), PADDLE_DISTRI_BACKEND=kind.backend)
    os.environ.setdefault("PADDLE_CURRENT_ENDPOINT", endpoints[int(rank)])
    paddle.distributed.init_parallel_env()
    return Job(int(rank), nodes)
