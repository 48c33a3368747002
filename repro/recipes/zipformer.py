"""icefall's run_multi_node_multi_gpu.sh: Zipformer pre-training on Libri-Light."""

from __future__ import annotations

from dataclasses import dataclass, replace

from repro.devices.kinds import CUDA
from repro.devices.visible import visible_count
from repro.plan import Plan
from repro.recipes.kit.builder import PlanBuilder
from repro.recipes.kit.context import Context
from repro.recipes.kit.nodes import check_rank
from repro.recipes.kit.options import count, host, option, parse_value, port, rank, required
from repro.recipes.kit.smoke import SmokeRun
from repro.recipes.kit.trainer_args import Flags

TRAINER = "zipformer/pretrain.py"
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


def plan(options: Options, context: Context) -> Plan:
    script = PlanBuilder("zipformer", context)
    devices = script.environ.get("CUDA_VISIBLE_DEVICES", "")
    smoke = SmokeRun(script, CUDA) if context.smoke else None
    if smoke:
        options, num_gpus = _smoke_options(options, smoke), smoke.processes()
    else:
        script.require_device("cuda")
        script.require_trainer(TRAINER, "icefall's egs/librilight/SSL")
        num_gpus = required(visible_count(CUDA, script.environ), "CUDA_VISIBLE_DEVICES")
    master_addr = required(options.master_addr, "--master-addr")
    master_port = required(options.master_port, "--master-port")
    node_rank = required(options.node_rank, "--node-rank")
    num_nodes = required(options.num_nodes, "--num-nodes")
    check_rank(node_rank, num_nodes, "--num-nodes")

    script.echo(f"CUDA_VISIBLE_DEVICES: {devices}")
    script.echo(f"num_gpus: {num_gpus}")
    script.echo(f"master_addr: {master_addr}")
    script.export(MASTER_ADDR=master_addr, MASTER_PORT=master_port)

    distributed = Flags(
        {
            "--nproc_per_node": num_gpus,
            "--nnodes": num_nodes,
            "--node_rank": node_rank,
            "--master_addr": master_addr,
            "--master_port": master_port,
        }
    )
    flags = Flags(
        {
            "--use-multi-node": 1,
            "--master-port": master_port,
            "--num-epochs": options.num_epochs,
            "--start-epoch": options.start_epoch,
            "--use-fp16": 1,
            "--exp-dir": options.exp_dir or ("" if smoke else "zipformer/exp_pretrain"),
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
    if smoke:
        flags.update([*_SMOKE_SIZES, "--manifest-dir", str(smoke.folder / "data")]).update(context.trainer_args)
        flags["--exp-dir"] = smoke.output("exp", "--exp-dir", flags["--exp-dir"])
        _resume(script, flags)
        smoke.prepare(flags)
        script.launch([*smoke.torchrun, *distributed, "-m", smoke.module, *flags], device=smoke.device.name)
    else:
        _resume(script, flags.update(context.trainer_args))
        script.launch(["torchrun", *distributed, TRAINER, *flags])
    return script.build()


def _resume(script: PlanBuilder, flags: Flags) -> None:
    saved = [path.stem[6:] for path in script.context.own_checkpoints(flags["--exp-dir"], "epoch-*.pt")]
    # The last epoch is trained again where the job was stopped after saving it.
    last = parse_value("--num-epochs", flags["--num-epochs"], count) if saved else 0
    if done := max((int(epoch) for epoch in saved if epoch.isdecimal() and int(epoch) < last), default=0):
        script.echo(f"the job was requeued, and resumes after epoch {done}")
        flags["--start-epoch"] = done + 1


_SMOKE_SIZES = Flags(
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


def _smoke_options(options: Options, smoke: SmokeRun) -> Options:
    nodes = options.num_nodes or 1
    options = replace(options, master_port=options.master_port or smoke.port(nodes, 12354))
    if nodes > 1:
        return options
    return replace(options, master_addr=options.master_addr or "127.0.0.1", node_rank=options.node_rank or 0)
