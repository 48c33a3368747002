"""run_qwen3_4b_sft_npu.sh: multi-turn SFT of Qwen3-4B with verl, on Ascend NPUs."""

from __future__ import annotations

from dataclasses import dataclass

from repro.api import (
    ASCEND_ENV_HELP,
    Context,
    Overrides,
    Plan,
    Script,
    check_rank,
    count,
    host,
    hydra_text,
    node_log,
    option,
    port,
    rank,
    required,
)
from repro.recipes import verl
from repro.recipes.smoke import with_smoke_run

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
    ascend_env: str | None = option(None, f"{ASCEND_ENV_HELP} (default: those in {TOOLKIT} and {ATB})")


@with_smoke_run
def plan(options: Options, context: Context) -> Plan:
    script = Script("retool-sft", context)
    node_rank = options.node_rank or 0
    check_rank(node_rank, options.nnodes, "--nnodes")
    device = "npu" if context.device == "auto" else context.device
    if device == "npu":
        _set_up_ascend(script, options)
    script.export(HYDRA_FULL_ERROR=1, RAY_DEDUP_LOGS=1, CUDA_DEVICE_MAX_CONNECTIONS=1)
    if device == "npu":
        script.export(_ASCEND_SETTINGS)

    processes = options.nproc_per_node or verl.process_count(script, device)
    launcher = ["torchrun", f"--nnodes={options.nnodes}", f"--nproc_per_node={processes}"]
    if options.nnodes > 1:
        launcher += _rendezvous(script, options)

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
            "trainer.device": device,
            "ulysses_sequence_parallel_size": 4,
            "use_remove_padding": "true",
        }
    )
    module = verl.adapt(script, overrides, device, processes * options.nnodes)
    script.launch([*launcher, "-m", module, *overrides], node_log(context.path(LOG), node_rank), device=device)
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


def _set_up_ascend(script: Script, options: Options) -> None:
    # A caller who loaded another CANN keeps its home.
    if not (options.ascend_env and script.env("ASCEND_HOME_PATH")):
        script.export(ASCEND_HOME_PATH=TOOLKIT)
    script.source_ascend(options.ascend_env, f"{TOOLKIT}/set_env.sh", f"{ATB}/set_env.sh")
    if not script.visible_count("npu"):
        script.export(ASCEND_RT_VISIBLE_DEVICES=",".join(map(str, range(16))))


def _rendezvous(script: Script, options: Options) -> list[str]:
    """torchrun also reads its flags from PET_* variables, which is how the original ran on several nodes."""
    given = {"node_rank": options.node_rank, "master_addr": options.master_addr, "master_port": options.master_port}
    if not script.env("PET_RDZV_ENDPOINT"):
        for name in ("master_addr", "node_rank"):
            if given[name] is None:
                required(script.env(f"PET_{name.upper()}"), "--" + name.replace("_", "-"))
    return [f"--{name}={value}" for name, value in given.items() if value is not None]


def _files(value: str) -> str:
    return value if value.startswith("[") and value.endswith("]") else hydra_text(value)
