"""The smoke run of retool-sft."""

from __future__ import annotations

from dataclasses import replace

from repro.api import Context, Overrides, Plan, count, hydra_text, parse_value
from repro.devices.kinds import NPU
from repro.recipes.retool_sft import Options
from repro.recipes.smoke import Planner
from repro.recipes.smoke.run import SmokeRun, split_command
from repro.recipes.verl import FSDP_TRAINER

# The recipe sets these for the usual place of CANN, and for verl on the CPU.
_REAL_ONLY = (
    "ASCEND_HOME_PATH",
    "PYTHONPATH",
    "VERL_USE_EXTERNAL_MODULES",
    "TORCH_DEVICE_BACKEND_AUTOLOAD",
    "CUDA_VISIBLE_DEVICES",
)


def plan(real_plan: Planner[Options], options: Options, context: Context) -> Plan:
    smoke = SmokeRun("retool-sft", context, NPU, options.ascend_env)
    processes = smoke.processes(options.nproc_per_node)
    options = replace(options, nproc_per_node=processes, ascend_env="none")
    real = real_plan(options, smoke.real_context(processes, smoke.device.name))
    smoke.adopt(real, without=_REAL_ONLY)

    launcher, words = split_command(real, "-m", f"verl.trainer.{FSDP_TRAINER}")
    overrides = Overrides.of(words)
    _scale_down(overrides, smoke, processes * options.nnodes, context.trainer_args)
    asked = Overrides({"trainer.default_local_dir": options.save_path or ""}).update(context.trainer_args)
    folder = smoke.output("checkpoint", "--save-path", asked["trainer.default_local_dir"])
    overrides["trainer.default_local_dir"] = hydra_text(folder)
    if context.own_checkpoints(folder, "latest_checkpointed_iteration.txt"):
        overrides["trainer.resume_mode"] = "auto"
    return smoke.swap_trainer(real, launcher, overrides)


def _scale_down(overrides: Overrides, smoke: SmokeRun, world_size: int, trainer_args: tuple[str, ...]) -> None:
    overrides["data.train_batch_size"] = smoke.batch_size(16, world_size)
    batch_size = parse_value("data.train_batch_size", overrides.update(trainer_args)["data.train_batch_size"], count)
    sizes = {
        "data.train_files": hydra_text(smoke.folder / "data/train.parquet"),
        "data.val_files": hydra_text(smoke.folder / "data/val.parquet"),
        "data.max_length": 128,
        "data.micro_batch_size_per_gpu": max(1, batch_size // world_size),
        "model.partial_pretrain": hydra_text(smoke.folder / "model"),
        "trainer.logger": '["console"]',
        "trainer.total_epochs": 4,
        "trainer.save_freq": 16,
        "ulysses_sequence_parallel_size": 1,
        "optim.lr": "5e-3",
        # verl would resume, and a second smoke run would train nothing.
        "trainer.resume_mode": "disable",
    }
    overrides.update([*Overrides(sizes)]).update(trainer_args)
