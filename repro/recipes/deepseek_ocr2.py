"""MindSpeed-MM's finetune_ocr2.sh: fine-tuning DeepSeek-OCR-2 on Ascend NPUs."""

from __future__ import annotations

from dataclasses import dataclass

from repro.api import (
    ASCEND_ENV_HELP,
    Context,
    Flags,
    Plan,
    Script,
    check_rank,
    count,
    host,
    node_log,
    option,
    parse_value,
    port,
    rank,
    required,
    torchrun,
)
from repro.recipes.smoke import with_smoke_run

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
    ascend_env: str | None = option(None, f"{ASCEND_ENV_HELP} (default: {CANN})")


@with_smoke_run
def plan(options: Options, context: Context) -> Plan:
    script = Script("deepseek-ocr2", context)
    check_rank(options.node_rank, options.nnodes, "--nnodes")
    script.require_device("npu")
    script.require_trainer(TRAINER, "a MindSpeed-MM checkout")
    script.source_ascend(options.ascend_env, CANN)
    _require_dataset_module(script)
    _warn_of_trainer_faults(script, options)
    script.export(TOKENIZERS_PARALLELISM=False)

    processes = options.npus_per_node or script.visible_count("npu") or 8
    master_port = required(options.master_port, "--master-port")
    launcher = torchrun(processes, options.nnodes, options.node_rank, options.master_addr, master_port)
    flags = Flags(
        {
            "--num-workers": 8,
            "--seed": 42,
            "--no-shuffle": None,
            "--seq-length": 2048,
            "--micro-batch-size": 1,
            "--global-batch-size": required(options.gbs, "--gbs"),
            "--train-iters": 1000,
            "--lr": "1e-6",
            "--clip-grad": 0,
            "--warmup-ratio": 0,
            "--weight-decay": "1e-2",
            "--data-path": options.data_path,
            "--data-dir": options.data_dir,
            "--load": options.load_path,
            "--save": options.save_path or "save_dir",
            "--log_tps": None,
        }
    )
    flags.update(script.arguments)
    log = node_log(context.path(script.date("logs/train_%Y%m%d_%H%M%S.log")), options.node_rank)
    script.launch([*launcher, TRAINER, *flags], log, device="npu")

    script.chmod(required(flags["--save"], "--save"), file_mode="640", dir_mode="750")
    script.chmod(log, file_mode="440")
    # Only the first rank prints the iterations.
    if options.node_rank == 0:
        script.print_throughput(log, parse_value("--global-batch-size", flags["--global-batch-size"], count))
    return script.build()


def _require_dataset_module(script: Script) -> None:
    """MindSpeed-MM deleted it after branch 26.0.0, and its trainer still imports it."""
    context, folders = script.context, ("examples/deepseekocr2", "examples/deepseekocr")
    sources = (context.source_text(path) for path in (TRAINER, *(f"{one}/finetune_ocr.py" for one in folders)))
    if not any("from ocr_dataset import" in text for text in sources):
        return
    searched = (*folders, *script.env("PYTHONPATH").split(":"))
    if not any(context.exists(context.path(folder) / "ocr_dataset.py") for folder in searched):
        told = "the trainer imports `ocr_dataset`, which this checkout of MindSpeed-MM lacks"
        script.block(f"{told}; check out its branch 26.0.0")


def _warn_of_trainer_faults(script: Script, options: Options) -> None:
    context = script.context
    if options.nnodes > 1:
        script.warn("upstream's trainer picks its device by global rank, which fails on nodes after the first")
    python_path = script.env("PYTHONPATH")
    importable = python_path and any(context.path(entry) == context.workdir for entry in python_path.split(":"))
    if context.exists(TRAINER) and not importable:
        script.warn(f"the trainer imports `examples` from {context.workdir}; if that fails, add it to PYTHONPATH")
