"""icefall's run_multi_node_multi_gpu.sh: Zipformer pre-training on Libri-Light."""

from __future__ import annotations

from dataclasses import dataclass

from repro.api import (
    Context,
    Flags,
    Plan,
    Script,
    check_rank,
    count,
    host,
    option,
    parse_value,
    port,
    rank,
    required,
    torchrun,
)
from repro.recipes.smoke import with_smoke_run

TRAINER = "zipformer/pretrain.py"
UNSAFE_LOADING = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
_NEWER_FLAGS = ("--use-multi-node", "--quadratic-duration")
EXAMPLE = """\
Run it once on each node. CUDA_VISIBLE_DEVICES picks that node's GPUs; their number may differ between nodes.
  node-a$ CUDA_VISIBLE_DEVICES=0,1,3 {program} --master-addr node-a --num-nodes 2 --node-rank 0
  node-b$ CUDA_VISIBLE_DEVICES=0,2 {program} --master-addr node-a --num-nodes 2 --node-rank 1"""


@dataclass(frozen=True)
class Options:
    master_addr: str | None = option(None, "Address of the node with rank 0 (required)", host)
    node_rank: int | None = option(None, "Rank of this node, from 0 (required)", rank)
    num_nodes: int | None = option(4, "Number of nodes in the job", count, smoke=1, optional=True)
    master_port: int | None = option(12354, "A free port on the node with rank 0", port, smoke=None, optional=True)
    num_epochs: int = option(20, "Last epoch to train", count, smoke=4)
    start_epoch: int = option(1, "First epoch to train; above 1, resumes from the one before", count)
    exp_dir: str | None = option(None, "Folder for checkpoints and logs (default: zipformer/exp_pretrain)")


@with_smoke_run
def plan(options: Options, context: Context) -> Plan:
    script = Script("zipformer", context)
    script.require_device("cuda")
    script.require_trainer(TRAINER, "icefall's egs/librilight/SSL")
    num_gpus = required(script.visible_count("cuda"), "CUDA_VISIBLE_DEVICES")
    master_addr = required(options.master_addr, "--master-addr")
    master_port = required(options.master_port, "--master-port")
    node_rank = required(options.node_rank, "--node-rank")
    num_nodes = required(options.num_nodes, "--num-nodes")
    check_rank(node_rank, num_nodes, "--num-nodes")

    script.announce(f"CUDA_VISIBLE_DEVICES: {script.env('CUDA_VISIBLE_DEVICES')}")
    script.announce(f"num_gpus: {num_gpus}")
    script.announce(f"master_addr: {master_addr}")
    script.export(MASTER_ADDR=master_addr, MASTER_PORT=master_port)

    flags = Flags(
        {
            "--use-multi-node": 1,
            "--master-port": master_port,
            "--num-epochs": options.num_epochs,
            "--start-epoch": options.start_epoch,
            "--use-fp16": 1,
            "--exp-dir": options.exp_dir or "zipformer/exp_pretrain",
            "--max-duration": 350,
            "--quadratic-duration": 1024,
            "--accum-grad": 1,
            "--do-normalize": 1,
            "--mask-prob": "0.8",
            "--dropout-input": "0.0",
            "--dropout-features": "0.0",
            "--feature-grad-mult": "1.0",
            "--num-encoder-layers": "2,2,4,5,4,2",
            "--feedforward-dim": "768,1536,2048,3072,2048,1536",
            "--encoder-dim": "256,512,768,1024,768,512",
            "--encoder-unmasked-dim": "256,256,256,320,256,256",
            "--base-lr": "0.045",
        }
    )
    flags.update(script.arguments)
    resume_if_requeued(script, flags)
    _allow_loading(script, flags)
    _require_flags(script)
    launcher = torchrun(num_gpus, num_nodes, node_rank, master_addr, master_port)
    script.launch([*launcher, TRAINER, *flags])
    return script.build()


def _allow_loading(script: Script, flags: Flags) -> None:
    """From torch 2.6 on, `torch.load` refuses icefall's checkpoints, which hold a pathlib.Path."""
    resumes = flags["--start-epoch"] not in ("", "1") or flags["--start-batch"] not in ("", "0")
    if resumes and not script.env(UNSAFE_LOADING) and not script.env("TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        script.export({UNSAFE_LOADING: 1})
        script.announce(f"{UNSAFE_LOADING}=1: a checkpoint can run code as it loads, so resume only from your own")


def _require_flags(script: Script) -> None:
    """Those of the trainer itself, or of a module beside it that it imports."""
    trainer = script.context.source_text(TRAINER)
    if "add_argument" not in trainer or "parse_known_args" in trainer:
        return
    from repro.launch.source import imported_by

    missing = [flag for flag in _NEWER_FLAGS if flag not in trainer]
    for module in imported_by(trainer):
        text = script.context.source_text(f"zipformer/{module}.py") if missing else ""
        missing = [flag for flag in missing if flag not in text]
    if missing:
        fix = "`git fetch origin pull/1745/head && git checkout FETCH_HEAD` gives the one that the script is for"
        script.block(f"this checkout's {TRAINER} does not take {' or '.join(missing)}, as on icefall's master; {fix}")


def resume_if_requeued(script: Script, flags: Flags) -> None:
    checkpoints = script.context.own_checkpoints(flags["--exp-dir"], "epoch-*.pt")
    saved = [path.stem.removeprefix("epoch-") for path in checkpoints]
    # The last epoch is trained again where the job was stopped after saving it.
    last = parse_value("--num-epochs", flags["--num-epochs"], count) if saved else 0
    if done := max((int(epoch) for epoch in saved if epoch.isdecimal() and int(epoch) < last), default=0):
        script.announce(f"the job was requeued, and resumes after epoch {done}")
        flags["--start-epoch"] = done + 1
