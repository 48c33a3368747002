"""The three kinds of device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class DeviceKind(NamedTuple):
    name: str
    backend: str
    visible_variable: str | None
    # Most CPUs emulate half precision, which is slower than float32.
    mixed_precision: bool
    # Libraries read these as they load, so they are set before the trainer starts.
    determinism_env: Mapping[str, str]


_HASH_SEED = {"PYTHONHASHSEED": "0"}

CPU = DeviceKind("cpu", "gloo", None, False, _HASH_SEED)
# cuBLAS picks its reduction order by the free workspace unless each stream has a fixed one.
CUDA = DeviceKind("cuda", "nccl", "CUDA_VISIBLE_DEVICES", True, {**_HASH_SEED, "CUBLAS_WORKSPACE_CONFIG": ":4096:8"})
NPU = DeviceKind(
    "npu",
    "hccl",
    "ASCEND_RT_VISIBLE_DEVICES",
    True,
    {**_HASH_SEED, "HCCL_DETERMINISTIC": "true", "CLOSE_MATMUL_K_SHIFT": "1"},
)

KINDS = {kind.name: kind for kind in (CPU, CUDA, NPU)}
