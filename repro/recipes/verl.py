"""Fitting retool-sft's command to the installed verl and to the device."""

from __future__ import annotations

from pathlib import Path

import repro
from repro.devices.kinds import CPU, CUDA, DeviceKind
from repro.recipes.kit.builder import PlanBuilder
from repro.recipes.kit.trainer_args import Overrides

MODULE = "verl.trainer.fsdp_sft_trainer"


def adapt(script: PlanBuilder, overrides: Overrides, device: DeviceKind, world_size: int) -> str:
    """Complete the overrides with the user's own, and return the trainer's module."""
    context = script.context
    package = context.find_package("verl", "torchrun", script.environ)
    if not package or not context.exists(package / "trainer/fsdp_sft_trainer.py"):
        script.missing_trainer(f"torchrun's Python cannot import {MODULE}", "a verl checkout, install verl")
    if device is CPU:
        _load_cpu_support(script)
    # verl asserts that the sequence-parallel size divides the world, which on other devices is seldom 16.
    if context.device in ("cpu", "cuda") and world_size % 4:
        overrides["ulysses_sequence_parallel_size"] = 1
    overrides.update(context.trainer_args)
    _warn_of_resume(script, overrides)
    return MODULE


def gpu_count(script: PlanBuilder) -> int:
    from repro.devices.detect import probe

    found = probe(CUDA, script.context.machine(script.environ))
    if found.lack:
        script.block(f"--device cuda: {found.lack}")
    return len(found.devices) or 16


def _load_cpu_support(script: PlanBuilder) -> None:
    """The module stands alone in its folder, since verl's Python may not have repro."""
    script.prepend("PYTHONPATH", Path(repro.__file__).absolute().parent / "smoke/verl_hook")
    modules = filter(None, ["repro_verl_cpu", script.environ.get("VERL_USE_EXTERNAL_MODULES")])
    script.export(VERL_USE_EXTERNAL_MODULES=",".join(modules), TORCH_DEVICE_BACKEND_AUTOLOAD=0)


def _warn_of_resume(script: PlanBuilder, overrides: Overrides) -> None:
    folder = overrides["trainer.default_local_dir"]
    resumes = overrides["trainer.resume_mode"] in ("", "auto")
    if resumes and script.context.exists(f"{folder}/latest_checkpointed_iteration.txt"):
        script.warn(
            f"verl will resume from the checkpoint in {folder}, and trains no step if that job has finished. "
            "To start afresh, pass another --experiment-name or `-- trainer.resume_mode=disable`"
        )
