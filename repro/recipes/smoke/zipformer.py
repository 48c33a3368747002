"""The smoke run of zipformer."""

from __future__ import annotations

from dataclasses import replace

from repro.api import Context, Flags, Plan
from repro.devices.kinds import CUDA
from repro.recipes.smoke import Planner
from repro.recipes.smoke.run import SmokeRun, split_command
from repro.recipes.zipformer import TRAINER, UNSAFE_LOADING, Options, resume_if_requeued

_SIZES = Flags(
    {
        "--max-duration": 18,
        "--num-encoder-layers": "1,1,1",
        "--feedforward-dim": "64,96,64",
        "--encoder-dim": "32,48,32",
        "--encoder-unmasked-dim": "32,32,32",
        "--downsampling-factor": "1,4,2",
        "--num-heads": "2",
        "--cnn-module-kernel": "15",
        "--conv-feature-layers": "[(32,80,40),(32,8,8)]",
        "--num-classes": 8,
        "--warmup-batches": 5,
        "--warmup-start": "0.2",
    }
)


def plan(real_plan: Planner[Options], options: Options, context: Context) -> Plan:
    smoke = SmokeRun("zipformer", context, CUDA)
    real = real_plan(_with_master(options, smoke), smoke.real_context(smoke.processes()))
    lines = tuple(line for line in real.status_lines if UNSAFE_LOADING not in line)
    smoke.adopt(replace(real, status_lines=lines), without=[UNSAFE_LOADING])

    launcher, words = split_command(real, TRAINER)
    flags = Flags.of(words).update([*_SIZES])
    flags["--manifest-dir"] = smoke.folder / "data"
    flags.update(context.trainer_args)
    asked = Flags({"--exp-dir": options.exp_dir or ""}).update(context.trainer_args)
    flags["--exp-dir"] = smoke.output("exp", "--exp-dir", asked["--exp-dir"])
    resume_if_requeued(smoke.script, flags)
    return smoke.swap_trainer(real, launcher, flags)


def _with_master(options: Options, smoke: SmokeRun) -> Options:
    nodes = options.num_nodes or 1
    options = replace(options, master_port=options.master_port or smoke.port(nodes, 12354))
    if nodes > 1:
        return options
    return replace(options, master_addr=options.master_addr or "127.0.0.1", node_rank=options.node_rank or 0)
