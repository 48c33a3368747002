"""The rules that need only a command and its variables."""

import shlex

import pytest

from repro.check.launch import static_faults
from repro.check.variables import meant_variable
from repro.launch.job import Job

TWO = "CUDA_VISIBLE_DEVICES=0,1"
MEGATRON = "torchrun --nproc_per_node 8 pretrain_gpt.py --micro-batch-size 2"
SFT = "torchrun --nproc_per_node=8 -m verl.trainer.fsdp_sft_trainer use_remove_padding=true"
PPO = "python3 -m verl.trainer.main_ppo trainer.nnodes=1 trainer.n_gpus_per_node=8 actor_rollout_ref.rollout.n=1"


def faults(command):
    words = shlex.split(command)
    start = next(index for index, word in enumerate(words) if "=" not in word)
    variables = dict(word.split("=", 1) for word in words[:start])
    job = Job(words[start:], variables)
    return [finding.code for finding in static_faults(job, job.environ)]


@pytest.mark.parametrize(
    ("code", "command"),
    [
        ("too-many-processes", f"{TWO} /env/bin/torchrun --standalone --nproc-per-node=3 t.py"),
        ("too-many-processes", f"{TWO} python -u -m torch.distributed.launch --use_env --nproc_per_node 3 t.py"),
        ("devices-ignored", f"{TWO} deepspeed --num_gpus=4 t.py"),
        ("too-many-processes", f"{TWO} accelerate launch --multi_gpu --num_processes 4 t.py"),
        ("too-many-processes", "accelerate launch --gpu_ids 0,1 --num_processes 4 t.py"),
        ("too-many-processes", f"{TWO} NPROC_PER_NODE=4 swift sft"),
        ("too-many-processes", f"{TWO} mpirun --allow-run-as-root -np 4 python t.py"),
        ("too-many-processes", f"{TWO} python -m paddle.distributed.launch --gpus 0,1,2 t.py"),
        ("too-many-processes", f"{TWO} uv run --python python3.11 torchrun --nproc_per_node 3 t.py"),
        ("too-many-processes", f"{TWO} srun -N2 bash -c 'cd x && torchrun --nproc_per_node 3 t.py > log'"),
        ("too-many-processes", f"{TWO} {PPO}"),
        ("too-many-processes", "ASCEND_RT_VISIBLE_DEVICES=0,1, msrun --worker_num=4 --local_worker_num=4 t.py"),
        ("rank-out-of-range", "torchrun --node-rank=1 t.py"),
        ("rank-out-of-range", "torchrun --nnodes 2 --node_rank -1 --master_addr a t.py"),
        ("rank-out-of-range", "accelerate launch --num_machines 2 --machine_rank 2 t.py"),
        ("rank-out-of-range", "deepspeed --num_nodes 2 --node_rank 3 t.py"),
        ("rank-out-of-range", "NNODES=2 NODE_RANK=2 MASTER_ADDR=a megatron sft"),
        ("rank-out-of-range", "fleetrun --master a:1 --nnodes 2 --rank 2 t.py"),
        ("rank-out-of-range", "WORLD_SIZE=2 RANK=2 python t.py"),
        ("loopback-master", "torchrun --nnodes 2 --node_rank 1 t.py"),
        ("loopback-master", "torchrun --nnodes 2:4 --rdzv_backend c10d --rdzv_endpoint [::1]:29400 t.py"),
        ("loopback-master", "accelerate launch --num_machines 2 --main_process_ip 127.0.0.1 t.py"),
        ("loopback-master", "NNODES=2 NODE_RANK=1 MASTER_ADDR=localhost llamafactory-cli train a.yaml"),
        ("conflicting-flag", "python t.py --save_dir=a --b 1 --save-dir b"),
        ("conflicting-flag", "python t.py a.b=1 ++a.b=2"),
        ("conflicting-flag", "python t.py -o a=1 -o a=2"),
        ("conflicting-flag", "torchrun --nproc_per_node 1 --nproc-per-node 2 t.py"),
        ("device-order", "ASCEND_RT_VISIBLE_DEVICES=0,1,1 python t.py"),
        ("device-order", "ASCEND_RT_VISIBLE_DEVICES=10,9 python t.py"),
        ("value-range", "HCCL_CONNECT_TIMEOUT=60 python t.py"),
        ("value-range", "HCCL_EXEC_TIMEOUT=-1 python t.py"),
        ("value-range", "HCCL_EXEC_TIMEOUT=17341 python t.py"),
        ("value-range", "HCCL_IF_BASE_PORT=65521 python t.py"),
        ("value-range", "ASCEND_GLOBAL_LOG_LEVEL=info python t.py"),
        ("value-range", "torchrun --master_port 99999 t.py"),
        ("batch-size", f"{MEGATRON} --tensor-model-parallel-size 3"),
        ("batch-size", f"{MEGATRON} --pipeline-model-parallel-size 2 --global-batch-size 12"),
        ("batch-size", f"{MEGATRON} --tensor-model-parallel-size 8 --num-attention-heads 12"),
        ("batch-size", f"{MEGATRON} --expert-model-parallel-size 4 --num-experts 6"),
        ("batch-size", "NPROC_PER_NODE=4 megatron sft --micro_batch_size 2 --global_batch_size 12"),
        ("batch-size", f"{SFT} ulysses_sequence_parallel_size=3"),
        ("batch-size", f"{SFT} data.train_batch_size=60"),
        ("batch-size", f"{SFT} data.train_batch_size=64 data.micro_batch_size_per_gpu=16"),
        ("batch-size", "torchrun --nproc_per_node=8 -m verl.trainer.fsdp_sft_trainer ulysses_sequence_parallel_size=2"),
        ("batch-size", f"{PPO} data.train_batch_size=12"),
        ("batch-size", f"{PPO} data.train_batch_size=8 actor_rollout_ref.actor.ppo_mini_batch_size=16"),
        ("placeholder", "torchrun --master_addr xxx.xxx.xxx.xxx t.py"),
        ("rank-out-of-range", "mpirun -np 2 -H a,b torchrun --nnodes 2 --node_rank 2 --master_addr a t.py"),
        ("rank-out-of-range", "uv run -m torch.distributed.run --node_rank 2 t.py"),
        ("too-many-processes", f"mpirun -np 4 -x {TWO} python t.py"),
        ("too-many-processes", f"srun env {TWO} torchrun --nproc_per_node 4 t.py"),
        ("too-many-processes", "srun --gres=gpu:2 torchrun --nproc_per_node 4 t.py"),
        ("env-typo", "srun --export=ALL,NCCL_DEBGU=INFO python t.py"),
        (
            "value-range",
            """ray job submit --runtime-env-json '{"env_vars": {"HCCL_CONNECT_TIMEOUT": "6"}}' -- python t.py""",
        ),
        ("loopback-master", "MASTER_ADDR=localhost srun -N2 python t.py"),
        ("loopback-master", "MASTER_ADDR=localhost mpirun -np 16 -H a:8,b:8 python t.py"),
        ("batch-size", "srun -n 16 python t.py --micro-batch-size 4 --global-batch-size 48"),
        ("batch-size", "deepspeed --include localhost:0,1,2,3 t.py --micro-batch-size 4 --global-batch-size 24"),
        ("placeholder", "HF_HOME=/path/to/cache python t.py"),
        ("placeholder", "swift sft --model YOUR_MODEL_PATH"),
        ("placeholder", "python t.py --data {{DATA}}"),
    ],
)
def test_a_fault_in_each_spelling(code, command):
    assert faults(command) == [code]


@pytest.mark.parametrize(
    "command",
    [
        f"{TWO} torchrun --nproc_per_node gpu t.py --nproc_per_node 8",
        f"{TWO} accelerate launch --num_machines 2 --num_processes 4 --main_process_ip a t.py",
        f"{TWO} mpirun -np 4 --hostfile hosts python t.py",
        f"{TWO} torchrun --nproc_per_node 4 t.py --backend gloo",
        "CUDA_VISIBLE_DEVICES= torchrun --nproc_per_node 4 t.py",
        "torchrun --nnodes 2 --node_rank 2 --rdzv_backend c10d --rdzv_endpoint a:1 t.py",
        f"{TWO} mpirun -np 4 --map-by ppr:2:node python t.py --model /data/path/to_train",
        "mpirun -np 2 python t.py --tensor-model-parallel-size 4 : -np 2 python t.py --tensor-model-parallel-size 4",
        "torchrun --nnodes 1:4 --rdzv_backend c10d --rdzv_endpoint localhost:29400 t.py",
        "deepspeed --num_gpus -1 --node_rank -1 t.py",
        "torchrun --master_port 1 t.py --master_port 2",
        "python t.py --lr 1e-5 --a 1 --lr 0.00001 -o a=1 -o b=2 --set x --set y",
        "python t.py --data a --data b --data c",
        "ASCEND_RT_VISIBLE_DEVICES=2,10 CUDA_VISIBLE_DEVICES=1,0 HCCL_CONNECT_TIMEOUT=120 python t.py",
        f"{MEGATRON} --tensor-model-parallel-size 2 --context-parallel-size 2 --global-batch-size 4",
        f"{MEGATRON} --global-batch-size 12 --decrease-batch-size-if-needed",
        f"{SFT} ulysses_sequence_parallel_size=4 data.train_batch_size=16 data.micro_batch_size_per_gpu=8",
        f"{PPO} data.train_batch_size=12 actor_rollout_ref.actor.use_dynamic_bsz=True",
        "python t.py --system 'What is your name?' --project xxx --model t5-xxl",
    ],
)
def test_sound_launches(command):
    assert faults(command) == []


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("CUDA_VISIBLE_DEVICE", "CUDA_VISIBLE_DEVICES"),
        ("cuda_visible_devices", "CUDA_VISIBLE_DEVICES"),
        ("CUDA_DEVICES_VISIBLE", "CUDA_VISIBLE_DEVICES"),
        ("NCCL_IB_DISABLED", "NCCL_IB_DISABLE"),
        ("NCLL_DEBUG", "NCCL_DEBUG"),
        ("NCCL_SOCKET_IF_NAME", "NCCL_SOCKET_IFNAME"),
        ("ASCEND_RT_VISIBLE_DEVICE", "ASCEND_RT_VISIBLE_DEVICES"),
        ("NPU_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"),
        ("PYTORCH_CUDA_ALLOC_CONFIG", "PYTORCH_CUDA_ALLOC_CONF"),
        ("TORCH_CUDA_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"),
        ("FLAGS_selected_gpu", "FLAGS_selected_gpus"),
        ("PADDLE_TRAINER_ENDPOINT", "PADDLE_TRAINER_ENDPOINTS"),
        *((name, None) for name in ("RCCL_DEBUG", "NCCL_IB_QP", "CUDA_VISIBLE_DEVICES_1", "MASTER_HOST", "CUDA_ROOT")),
    ],
)
def test_typos(typed, meant):
    assert meant_variable(typed) == meant


def errors(command):
    job = Job(["env", *shlex.split(command)], {})
    return [finding.code for finding in static_faults(job, job.environ) if finding.severity == "error"]


@pytest.mark.parametrize(
    "command",
    [
        "CUDA_VISIBLE_DEVICES=0 deepspeed --include localhost:4,5,6,7 t.py",
        "CUDA_VISIBLE_DEVICES=0 deepspeed --num_gpus 4 t.py",
        "CUDA_VISIBLE_DEVICES=0 accelerate launch --num_processes 4 t.py",
        "accelerate launch --machine_rank 1 t.py",
        "deepspeed --node_rank 1 t.py",
        f"{TWO} mpirun -np 8 --machinefile hosts python t.py",
        f"{TWO} mpiexec -n 8 --ppn 2 python t.py",
        f"{TWO} mpirun -np 8 python pretrain_gpt.py --micro-batch-size 1 --global-batch-size 4",
        f"{TWO} srun --ntasks-per-node 8 python t.py",
        "msrun --worker_num=16 --master_addr=a --node_rank=1 t.py",
        f"{TWO} NPROC_PER_NODE=4 swift export --model m",
        f"{TWO} NPROC_PER_NODE=4 llamafactory-cli chat a.yaml",
        "PADDLE_NNODES=2 fleetrun --rank 1 t.py",
        "WORLD_SIZE=2 RANK=2 python t.py",
        f"{MEGATRON} --global-batch-size 4 --ds-sequence-parallel-size 4",
        f"{MEGATRON} --global-batch-size 4 --my-own-parallel-size 4",
        "torchrun --nproc_per_node 8 t.py --micro_batch_size 1 --global_batch_size 2",
        f"{SFT} data.train_batch_size=2 engine.ulysses_parallel_size=4",
        "srun -N2 torchrun --nnodes 2 --rdzv_backend c10d --rdzv_endpoint a:1 t.py",
        "srun -N2 bash -c 'torchrun --nnodes 2 --node_rank $SLURM_NODEID --master_addr a t.py'",
        "SLURM_JOB_NUM_NODES=2 srun -w a torchrun --nnodes 2 --node_rank 0 --master_addr a t.py",
        "SLURM_JOB_NUM_NODES=2 SLURM_NTASKS=2 srun -N1 torchrun --nnodes 2 --node_rank 1 --master_addr a t.py",
        "srun bash -c 'export HCCL_CONNECT_TIMEOUT=$LIMIT; python t.py'",
    ],
)
def test_a_guess_is_never_an_error(command):
    assert errors(command) == []


@pytest.mark.parametrize(
    ("code", "command"),
    [
        ("too-many-processes", f"{TWO} torchrun --nproc_per 4 t.py"),
        ("too-many-processes", f"{TWO} timeout 9 nohup torchrun --nproc_per_node 4 t.py"),
        ("batch-size", f"{MEGATRON} --global-batch-size 6 --ds-sequence-parallel-size 4"),
        ("batch-size", f"{PPO} data.train_batch_size=4 actor_rollout_ref.actor.ulysses_sequence_parallel_size=2"),
        ("rank-repeated", "srun -N2 torchrun --nnodes 2 --master_addr a t.py"),
        ("rank-repeated", "srun -n2 bash -c 'accelerate launch --num_machines 2 --machine_rank 0 t.py'"),
        ("lost-arguments", "srun bash -c 'torchrun t.py\n --lr 1'"),
    ],
)
def test_a_known_launch_gets_an_error(code, command):
    assert errors(command) == [code]
