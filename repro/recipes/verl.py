"""Fitting retool-sft's command to the installed verl and to the device."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import repro
from repro.api import Context, Overrides, ReproError, Script
from repro.devices.kinds import CUDA, NPU
from repro.devices.visible import visible_ids

FSDP_TRAINER, ENGINE_TRAINER = "fsdp_sft_trainer", "sft_trainer"

# verl 0.7.1 dropped the first trainer. The second has other keys, and other defaults.
_NEW_KEYS = {
    "data.multiturn.enable": None,
    "data.multiturn.messages_key": "data.messages_key",
    "data.multiturn.tools_key": "data.tools_key",
    "data.multiturn.enable_thinking_key": "data.enable_thinking_key",
    "model.partial_pretrain": "model.path",
    "model.strategy": "engine.strategy",
    "model.fsdp_config.model_dtype": "engine.model_dtype",
    "optim.lr_scheduler": "optim.lr_scheduler_type",
    "trainer.checkpoint.save_contents": "checkpoint.save_contents",
    "trainer.checkpoint.load_contents": "checkpoint.load_contents",
    "ulysses_sequence_parallel_size": "engine.ulysses_sequence_parallel_size",
    "use_remove_padding": "model.use_remove_padding",
}
_OLD_DEFAULTS = {
    "optim.lr": "1e-5",
    "optim.betas": "[0.9,0.95]",
    "optim.lr_warmup_steps_ratio": "0.1",
    "optim.lr_scheduler_type": "cosine",
    "data.use_dynamic_bsz": "false",
}


class Install(NamedTuple):
    trainer: str
    version: str


def find_install(context: Context, environ: Mapping[str, str]) -> Install | None:
    """The verl that torchrun's Python imports. Its files tell the generation, also in a checkout between releases."""
    package = context.find_package("verl", "torchrun", environ)
    for trainer in (FSDP_TRAINER, ENGINE_TRAINER):
        if package and context.exists(package / f"trainer/{trainer}.py"):
            stamp = package / "version/version"
            version = context.read_bytes(stamp, 1000).decode(errors="replace") if context.exists(stamp) else ""
            return Install(trainer, version.strip() or "of unknown version")
    return None


def adapt(script: Script, overrides: Overrides, device: str, world_size: int) -> str:
    """Complete the overrides with the user's own, and return the trainer's module."""
    install = find_install(script.context, script.environ)
    if not install:
        script.missing_trainer("torchrun's Python cannot import verl's SFT trainer", "a verl checkout, install verl")
    if device == "cpu":
        _load_cpu_support(script)
    # verl asserts that the sequence-parallel size divides the world, which on other devices is seldom 16.
    if device != "npu" and world_size % 4:
        overrides["ulysses_sequence_parallel_size"] = 1
    if install and install.trainer == ENGINE_TRAINER:
        _update_for_engine_trainer(script, overrides, install.version)
    else:
        overrides.update(script.arguments)
    _warn_of_resume(script, overrides)
    parallel = overrides["ulysses_sequence_parallel_size"] or overrides["engine.ulysses_sequence_parallel_size"]
    if parallel.isdecimal() and int(parallel) and world_size % int(parallel):
        script.warn(
            f"verl needs a multiple of {parallel} processes, and gets {world_size}; "
            "pass `-- ulysses_sequence_parallel_size=N` with an N that divides that"
        )
    return f"verl.trainer.{install.trainer if install else FSDP_TRAINER}"


def _update_for_engine_trainer(script: Script, overrides: Overrides, version: str) -> None:
    script.announce(
        f"verl {version}: using {ENGINE_TRAINER}, with the keys mapped and the defaults of {FSDP_TRAINER} kept"
    )
    overrides.update([*Overrides(_OLD_DEFAULTS)]).update(script.arguments)
    if overrides["data.multiturn.enable"].lower() != "true":
        raise ReproError(
            f"verl {version} reads multi-turn data only; leave out data.multiturn.enable, or install verl 0.7.0"
        )
    overrides.rename(_NEW_KEYS)


def process_count(script: Script, device: str) -> int:
    """One for each device. On the CPU, a list of NPUs only sets their number."""
    if device == "cpu":
        return len(visible_ids(NPU, script.environ) or ()) or 1
    return script.visible_count(device) or _gpu_count(script)


def _gpu_count(script: Script) -> int:
    from repro.devices.detect import probe

    found = probe(CUDA, script.context.machine(script.environ))
    if found.lack:
        script.block(f"--device cuda: {found.lack}")
    return len(found.devices) or 16


def _load_cpu_support(script: Script) -> None:
    """The modules stand alone in their folder, since verl's Python may not have repro."""
    script.prepend("PYTHONPATH", Path(repro.__file__).absolute().parent / "smoke/verl_hook")
    modules = filter(None, ["repro_verl_cpu", script.env("VERL_USE_EXTERNAL_MODULES")])
    script.export(VERL_USE_EXTERNAL_MODULES=",".join(modules), TORCH_DEVICE_BACKEND_AUTOLOAD=0)
    # verl takes any accelerator that it sees, whatever trainer.device says.
    script.export(CUDA_VISIBLE_DEVICES="")


def _warn_of_resume(script: Script, overrides: Overrides) -> None:
    folder = overrides["trainer.default_local_dir"]
    resumes = overrides["trainer.resume_mode"] in ("", "auto")
    if resumes and script.context.exists(f"{folder}/latest_checkpointed_iteration.txt"):
        script.warn(
            f"verl will resume from the checkpoint in {folder}, and trains no step if that job has finished. "
            "To start afresh, pass another --experiment-name or `-- trainer.resume_mode=disable`"
        )
