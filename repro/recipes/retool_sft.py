"""run_qwen3_4b_sft_npu.sh: multi-turn SFT of Qwen3-4B with verl, on Ascend NPUs."""

from __future__ import annotations

from dataclasses import dataclass

from repro.devices.kinds import CPU, KINDS, NPU
from repro.devices.visible import visible_count, visible_ids
from repro.plan import Plan
from repro.recipes import verl
from repro.recipes.kit import ascend
from repro.recipes.kit.builder import PlanBuilder
from repro.recipes.kit.context import Context
from repro.recipes.kit.nodes import check_rank, node_log
from repro.recipes.kit.options import count, host, option, parse_value, port, rank, required
from repro.recipes.kit.smoke import SmokeRun
from repro.recipes.kit.trainer_args import Overrides, hydra_text

TRAINER = "verl/trainer/fsdp_sft_trainer.py"
TOOLKIT = "/usr/local/Ascend/ascend-toolkit"
ATB = "/usr/local/Ascend/nnal/atb"
DATA = "ReTool-SFT/data/train-00000-of-00001.parquet"
LOG = "log/sft_run_log/multiturn-sft-qwen-3-4b-instruct.log"
EXAMPLE = """\
With verl installed beside torchrun, on eight chips and with another learning rate:
  {program} --nproc-per-node 8 --experiment-name trial-b -- optim.lr=2e-5"""


@dataclass(frozen=True)
class Options:
    nnodes: int = option(1, "Number of nodes in the job", count)
    nproc_per_node: int | None = option(
        None, "Processes on this node (default: one for each visible device, else 16)", count
    )
    node_rank: int | None = option(None, "Rank of this node, from 0 (required for several nodes)", rank)
    master_addr: str | None = option(None, "Address of the node with rank 0 (required for several nodes)", host)
    master_port: int | None = option(None, "A free port on that node, for several nodes (default: 29500)", port)
    project_name: str = option("retool_sft", "Project name for the loggers")
    experiment_name: str = option("multiturn-sft-qwen-3-4b-instruct", "Name of this run")
    train_data: str = option(DATA, "Training conversations: a Parquet file, or [a,b]", variable="TRAIN_DATA")
    eval_data: str = option(DATA, "Validation conversations", variable="EVAL_DATA")
    model_path: str = option(
        "ReTool-SFT/model/Qwen3-4B-Instruct-2507", "The model to start from", variable="MODEL_PATH"
    )
    save_path: str | None = option(
        None, "Folder for checkpoints (default: checkpoint/EXPERIMENT_NAME)", variable="SAVE_PATH"
    )
    ascend_env: str | None = option(None, f"{ascend.HELP} (default: those in {TOOLKIT} and {ATB})")


def plan(options: Options, context: Context) -> Plan:
    script = PlanBuilder("retool-sft", context)
    check_rank(options.node_rank or 0, options.nnodes, "--nnodes")
    smoke = SmokeRun(script, NPU, options.ascend_env) if context.smoke else None
    device = smoke.device if smoke else KINDS.get(context.device, NPU)
    if device is NPU and not smoke:
        _set_up_ascend(script, options)
    script.export(HYDRA_FULL_ERROR=1, RAY_DEDUP_LOGS=1, CUDA_DEVICE_MAX_CONNECTIONS=1)
    if device is NPU:
        script.export(_ASCEND_SETTINGS)

    if smoke:
        processes = smoke.processes(options.nproc_per_node)
    elif device is CPU:
        processes = options.nproc_per_node or len(visible_ids(NPU, script.environ) or ()) or 1
    else:
        processes = options.nproc_per_node or visible_count(device, script.environ) or verl.gpu_count(script)
    distributed = [f"--nnodes={options.nnodes}", f"--nproc_per_node={processes}"]
    if options.nnodes > 1:
        distributed += _rendezvous(options, script)

    overrides = Overrides(
        {
            "data.train_files": _files(options.train_data),
            "data.val_files": _files(options.eval_data),
            "data.max_length": 16384,
            "data.train_batch_size": 64,
            "data.multiturn.enable": "true",
            "data.multiturn.messages_key": "messages",
            "data.multiturn.tools_key": "tools",
            "data.micro_batch_size_per_gpu": 8,
            "model.partial_pretrain": hydra_text(options.model_path),
            "model.strategy": "fsdp",
            "trainer.default_local_dir": hydra_text(options.save_path or f"checkpoint/{options.experiment_name}"),
            "trainer.project_name": hydra_text(options.project_name),
            "trainer.experiment_name": hydra_text(options.experiment_name),
            "trainer.logger": '["console", "tensorboard"]',
            "trainer.total_epochs": 6,
            "trainer.save_freq": 31,
            "trainer.device": device.name,
            "ulysses_sequence_parallel_size": 4,
            "use_remove_padding": "true",
        }
    )
    if smoke:
        _scale_down(overrides, smoke, processes * options.nnodes, context.trainer_args)
        asked = Overrides({"trainer.default_local_dir": options.save_path or ""}).update(context.trainer_args)
        folder = smoke.output("checkpoint", "--save-path", asked["trainer.default_local_dir"])
        overrides["trainer.default_local_dir"] = hydra_text(folder)
        if context.own_checkpoints(folder, "latest_checkpointed_iteration.txt"):
            overrides["trainer.resume_mode"] = "auto"
        smoke.prepare(overrides)
        command = [*smoke.torchrun, *distributed, "-m", smoke.module, *overrides]
    else:
        module = verl.adapt(script, overrides, device, processes * options.nnodes)
        command = ["torchrun", *distributed, "-m", module, *overrides]
    log = node_log((smoke.folder if smoke else context.workdir) / LOG, options.node_rank or 0)
    script.launch(command, log, device=device.name)
    return script.build()


_ASCEND_SETTINGS = {
    "ASCEND_LAUNCH_BLOCKING": 0,  # 1 gives exact stack traces, slowly
    "ASCEND_GLOBAL_EVENT_ENABLE": 0,
    "ASCEND_SLOG_PRINT_TO_STDOUT": 0,
    "ASCEND_GLOBAL_LOG_LEVEL": 3,  # errors only
    "HCCL_CONNECT_TIMEOUT": 360,
    "HCCL_EXEC_TIMEOUT": 360,
    "HCCL_IF_BASE_PORT": 64033,
}


def _set_up_ascend(script: PlanBuilder, options: Options) -> None:
    # A caller who loaded another CANN keeps its home.
    if not (options.ascend_env and script.environ.get("ASCEND_HOME_PATH")):
        script.export(ASCEND_HOME_PATH=TOOLKIT)
    ascend.source_ascend(script, options.ascend_env, f"{TOOLKIT}/set_env.sh", f"{ATB}/set_env.sh")
    if not visible_count(NPU, script.environ):
        script.export(ASCEND_RT_VISIBLE_DEVICES=",".join(map(str, range(16))))


def _rendezvous(options: Options, script: PlanBuilder) -> list[str]:
    """torchrun also reads its flags from PET_* variables, which is how the original ran on several nodes."""
    given = {"node_rank": options.node_rank, "master_addr": options.master_addr, "master_port": options.master_port}
    if not script.environ.get("PET_RDZV_ENDPOINT"):
        for name in ("master_addr", "node_rank"):
            if given[name] is None:
                required(script.environ.get(f"PET_{name.upper()}"), "--" + name.replace("_", "-"))
    return [f"--{name}={value}" for name, value in given.items() if value is not None]


def _files(value: str) -> str:
    return value if value.startswith("[") and value.endswith("]") else hydra_text(value)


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
