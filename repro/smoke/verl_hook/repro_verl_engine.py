"""What the engine trainer of verl 0.7.1 and newer needs on a CPU, beyond `repro_verl_cpu`."""

from __future__ import annotations

import importlib.util
from typing import Any

import torch


def give_the_cpu_a_devices_functions() -> None:
    for name in ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"):
        setattr(torch.cpu, name, lambda *_: 0)
    torch.cpu.mem_get_info = lambda *_: (0, 0)
    torch.cpu.get_device_name = lambda *_: "CPU"
    torch.cpu.get_rng_state, torch.cpu.set_rng_state = torch.get_rng_state, torch.set_rng_state


def choose_the_cpu_platform() -> None:
    """From 0.9 on, verl takes a machine with no accelerator for NVIDIA's."""
    if not importlib.util.find_spec("verl.plugin"):
        return
    from verl.plugin.platform import platform_manager

    facts = {"device_name": "cpu", "vendor_name": "cpu", "device_module": torch.cpu}
    answers = {"current_device": "cpu", "device_count": 1, "communication_backend_name": "gloo"}
    answers |= dict.fromkeys(("set_device", "synchronize", "empty_cache", "set_allocator_settings"))
    methods = {name: lambda *_, answer=answer: answer for name, answer in answers.items()}
    platform_manager.set_platform(type("PlatformCPU", (platform_manager.PlatformCUDA,), {**facts, **methods})())
    init_process_group = torch.distributed.init_process_group

    def with_gloo(backend: str | None = None, *arguments: Any, **options: Any) -> None:
        """verl would name the CPU twice."""
        init_process_group("gloo", *arguments, **options)

    torch.distributed.init_process_group = with_gloo


def register_the_engine() -> None:
    from verl.utils import fsdp_utils

    fsdp_utils.load_fsdp_model_to_gpu = fsdp_utils.offload_fsdp_model_to_cpu = lambda *_, **__: None

    from verl.workers.engine import EngineRegistry
    from verl.workers.engine.fsdp import FSDPEngineWithLMHead

    EngineRegistry.register("language_model", ["fsdp", "fsdp2"], "cpu")(FSDPEngineWithLMHead)
