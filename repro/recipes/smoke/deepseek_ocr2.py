"""The smoke run of deepseek-ocr2."""

from __future__ import annotations

from dataclasses import replace

from repro.api import Context, Flags, Plan, count, parse_value
from repro.devices.kinds import NPU
from repro.recipes.deepseek_ocr2 import TRAINER, Options
from repro.recipes.smoke import Planner
from repro.recipes.smoke.run import SmokeRun, split_command


def plan(real_plan: Planner[Options], options: Options, context: Context) -> Plan:
    smoke = SmokeRun("deepseek-ocr2", context, NPU, options.ascend_env)
    processes = smoke.processes(options.npus_per_node)
    world_size = processes * options.nnodes
    options = replace(
        options,
        master_port=options.master_port or smoke.port(options.nnodes, 6000),
        gbs=options.gbs or smoke.batch_size(16, world_size),
        data_path=str(smoke.folder / "data/output.jsonl"),
        data_dir=str(smoke.folder / "data"),
        load_path=str(smoke.folder / "model"),
        save_path=options.save_path or str(smoke.folder / "save_dir"),
        ascend_env="none",
    )
    real = real_plan(options, smoke.real_context(processes, trainer_args=context.trainer_args))
    smoke.adopt(real)

    launcher, words = split_command(real, TRAINER)
    flags = Flags.of(words)
    batch_size = parse_value("--global-batch-size", flags["--global-batch-size"], count)
    sizes = {
        "--num-workers": 0,
        "--seq-length": 64,
        "--micro-batch-size": max(1, batch_size // world_size),
        "--train-iters": 150,
        "--lr": "3e-3",
    }
    flags.update([*Flags(sizes)]).update(context.trainer_args)
    flags["--save"] = smoke.output("save_dir", "--save", flags["--save"])
    return smoke.swap_trainer(real, launcher, flags)
