"""MindSpeed-MM's finetune_ocr2.sh: fine-tuning DeepSeek-OCR-2 on Ascend NPUs."""

from __future__ import annotations

import time
from dataclasses import dataclass

from repro.devices.kinds import NPU
from repro.devices.visible import visible_count
from repro.plan import Chmod, Plan, Summary
from repro.recipes.kit import ascend
from repro.recipes.kit.builder import PlanBuilder
from repro.recipes.kit.context import Context
from repro.recipes.kit.nodes import check_rank, node_log
from repro.recipes.kit.options import count, host, option, parse_value, port, rank, required
from repro.recipes.kit.smoke import SmokeRun
from repro.recipes.kit.trainer_args import Flags

TRAINER = "examples/deepseekocr2/finetune_ocr2.py"
CANN = "/usr/local/Ascend/cann/set_env.sh"
EXAMPLE = """\
In a MindSpeed-MM checkout, on four chips and with the model's own code trusted:
  {program} --npus-per-node 4 --gbs 16 -- --trust-remote-code"""


@dataclass(frozen=True)
class Options:
    npus_per_node: int | None = option(
        None, "Processes on this node (default: one for each visible NPU, else 8)", count, variable="NPUS_PER_NODE"
    )
    master_addr: str = option("localhost", "Address of the node with rank 0", host, variable="MASTER_ADDR")
    master_port: int | None = option(
        6000, "A free port on that node", port, variable="MASTER_PORT", smoke=None, optional=True
    )
    nnodes: int = option(1, "Number of nodes in the job", count, variable="NNODES")
    node_rank: int = option(0, "Rank of this node, from 0", rank, variable="NODE_RANK")
    gbs: int | None = option(8, "Global batch size", count, variable="GBS", smoke=None, optional=True)
    data_path: str = option("./data/output.jsonl", "Conversations, as JSON Lines", variable="DATA_PATH")
    data_dir: str = option("./data", "Folder of the data", variable="DATA_DIR")
    load_path: str = option("./ckpt/deepseek-ai/DeepSeek-OCR-2", "The model to start from", variable="LOAD_PATH")
    save_path: str | None = option(None, "Folder for the result (default: save_dir)", variable="SAVE_PATH")
    ascend_env: str | None = option(None, f"{ascend.HELP} (default: {CANN})")


def plan(options: Options, context: Context) -> Plan:
    script = PlanBuilder("deepseek-ocr2", context)
    check_rank(options.node_rank, options.nnodes, "--nnodes")
    smoke = SmokeRun(script, NPU, options.ascend_env) if context.smoke else None
    if smoke:
        processes = smoke.processes(options.npus_per_node)
        master_port = options.master_port or smoke.port(options.nnodes, 6000)
        gbs = options.gbs or smoke.batch_size(16, processes * options.nnodes)
    else:
        script.require_device("npu")
        script.require_trainer(TRAINER, "a MindSpeed-MM checkout")
        ascend.source_ascend(script, options.ascend_env, CANN)
        _warn_of_trainer_faults(script, options)
        processes = options.npus_per_node or visible_count(NPU, script.environ) or 8
        master_port, gbs = required(options.master_port, "--master-port"), required(options.gbs, "--gbs")
    script.export(TOKENIZERS_PARALLELISM=False)

    distributed = Flags(
        {
            "--nproc_per_node": processes,
            "--nnodes": options.nnodes,
            "--node_rank": options.node_rank,
            "--master_addr": options.master_addr,
            "--master_port": master_port,
        }
    )
    flags = Flags(
        {
            "--num-workers": 8,
            "--seed": 42,
            "--no-shuffle": None,
            "--seq-length": 2048,
            "--micro-batch-size": 1,
            "--global-batch-size": gbs,
            "--train-iters": 1000,
            "--lr": "1e-6",
            "--clip-grad": 0,
            "--warmup-ratio": 0,
            "--weight-decay": "1e-2",
            "--data-path": options.data_path,
            "--data-dir": options.data_dir,
            "--load": options.load_path,
            "--save": options.save_path or ("" if smoke else "save_dir"),
            "--log_tps": None,
        }
    )
    if smoke:
        _scale_down(flags, smoke, processes * options.nnodes, context.trainer_args)
        flags["--save"] = smoke.output("save_dir", "--save", flags["--save"])
        smoke.prepare(flags)
        command = [*smoke.torchrun, *distributed, "-m", smoke.module, *flags]
    else:
        command = ["torchrun", *distributed, TRAINER, *flags.update(context.trainer_args)]

    logs = (smoke.folder if smoke else context.workdir) / "logs"
    log = node_log(logs / time.strftime("train_%Y%m%d_%H%M%S.log", context.now()), options.node_rank)
    script.launch(command, log, device=smoke.device.name if smoke else "npu")
    script.add(
        Chmod(str(context.path(required(flags["--save"], "--save"))), file_mode="640", dir_mode="750"),
        Chmod(str(log), file_mode="440"),
    )
    # Only the first rank prints the iterations.
    if options.node_rank == 0:
        script.add(Summary(str(log), parse_value("--global-batch-size", flags["--global-batch-size"], count)))
    return script.build()


def _scale_down(flags: Flags, smoke: SmokeRun, world_size: int, trainer_args: tuple[str, ...]) -> None:
    batch_size = parse_value("--global-batch-size", flags.update(trainer_args)["--global-batch-size"], count)
    sizes = {
        "--num-workers": 0,
        "--seq-length": 64,
        "--micro-batch-size": max(1, batch_size // world_size),
        "--train-iters": 150,
        "--lr": "3e-3",
        "--data-path": smoke.folder / "data/output.jsonl",
        "--data-dir": smoke.folder / "data",
        "--load": smoke.folder / "model",
    }
    flags.update([*Flags(sizes)]).update(trainer_args)


def _warn_of_trainer_faults(script: PlanBuilder, options: Options) -> None:
    context = script.context
    if options.nnodes > 1:
        script.warn("upstream's trainer picks its device by global rank, which fails on nodes after the first")
    python_path = script.environ.get("PYTHONPATH")
    importable = python_path and any(context.path(entry) == context.workdir for entry in python_path.split(":"))
    if context.exists(TRAINER) and not importable:
        script.warn(f"the trainer imports `examples` from {context.workdir}; if that fails, add it to PYTHONPATH")
