"""Faults that only the script's text or its run shows."""

import json

import pytest

from tests.support.checking import codes, findings_of, static_findings
from tests.support.project import DATA

pytestmark = pytest.mark.usefixtures("sandbox")
CASES = json.loads((DATA / "faults.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_each_recorded_fault(project, case, level):
    project.write("train.sh", case["script"])
    findings = findings_of(project, "--static", "--sandbox", level, "train.sh")
    assert [(f["code"], f["severity"]) for f in findings] == [(case["expect"], case["severity"])] * bool(case["expect"])
    for finding in findings:
        assert abs(finding["line"] - case["line"]) <= 1
        assert finding["file"] == "train.sh" and finding["consequence"] and finding["fix"]


@pytest.mark.parametrize(
    ("code", "line", "script"),
    [
        ("lost-arguments", 2, "swift sft \\\n  --a 1\n  --b 2"),
        ("lost-arguments", 2, "deepspeed t.py \\\n  --a 1 \\\t\n  --b 2"),
        ("lost-arguments", 2, "python t.py \\\n  --a 1 \\ # why\n  --b 2"),
        ("lost-arguments", 2, "python t.py \\\n  --a 1 # why \\\n  --b 2"),
        ("lost-arguments", 3, "python t.py \\\n  --a 1 \\\n\n  --b 2"),
        ("lost-arguments", 3, "python t.py \\\n  a=1 \\\n  # b=2 \\\n  c=3"),
        ("lost-arguments", 2, 'python t.py \\\n  a.b=1\n  "$@"'),
        ("lost-arguments", 2, "python t.py \\\n  a=1\n  +data.path=/x/y"),
        ("lost-arguments", 1, "python t.py --a 1\\\n--b 2"),
        ("lost-arguments", 2, "A=1 \\\n# B=2 \\\nswift sft"),
        ("lost-arguments", 1, "torchrun --nproc_per_node 2\n  t.py --a 1"),
        ("lost-arguments", 2, 'C="torchrun t.py\n --b 2"; bash -c "$C"'),
        ("empty-value", 1, "DATA=$ROOT/train\ntorchrun t.py --data $DATA"),
        ("empty-value", 1, "mpirun -np $NP python t.py"),
        ("hidden-exit-status", 1, "for seed in 1 2; do torchrun t.py --seed $seed; done"),
        ("crlf", 2, "# a comment\r\nLR=1\r\npython t.py $LR\n"),
        ("byte-order-mark", 1, "\ufeff#!/bin/bash\npython t.py"),
        ("syntax-error", 2, "python t.py\nfi"),
        ("hidden-exit-status", 1, "torchrun t.py\necho done"),
        ("hidden-exit-status", 2, "set -eo pipefail\nnohup deepspeed t.py > log 2>&1 &"),
        ("hidden-exit-status", 2, "set -e\naccelerate launch t.py || true"),
        ("hidden-exit-status", 1, "f() { swift sft | cat; }\nset -e; f"),
        ("hidden-exit-status", 1, "torchrun a.py\ntorchrun b.py"),
        ("missing-log-dir", 1, "torchrun t.py > logs/a.log 2>&1"),
        ("missing-log-dir", 2, "set -o pipefail; L=a/b\ntorchrun t.py --out $L |& tee -a $L/log"),
        ("missing-source", 2, "set -e\n. $HOME/env/bin/activate\npython t.py"),
        ("empty-value", 2, "lr=1\npython t.py optim.lr=${LR}"),
        ("empty-value", 1, 'python t.py --out="$OUT"'),
        ("empty-value", 1, 'A="--save $SAVE --a 1"\nSAVE=x\ntorchrun t.py $A'),
        ("empty-value", 1, "python t.py --data $ROOT/train"),
        ("empty-value", 1, "export CUDA_VISIBLE_DEVICES=$GPUS\npython t.py"),
        ("empty-value", 1, "torchrun --master_port $PORT --nnodes 1 t.py"),
        ("env-typo", 1, "HCCL_CONECT_TIMEOUT=600 python t.py"),
        ("env-typo", 1, "NCCL_SOCKET_IFNMAE=eth0\npython t.py"),
        ("not-exported", 1, "CUDA_VISIBLE_DEVICES=0,1\necho $CUDA_VISIBLE_DEVICES\npython t.py"),
        ("not-exported", 1, "NPROC_PER_NODE=4\nswift sft"),
        ("not-exported", 1, "FLAGS_check_nan_inf=1; python t.py"),
        ("placeholder", 1, "python t.py --data <path/to/data> --a 1"),
        ("placeholder", 1, 'DATA="<your data>"\npython t.py --data "$DATA"'),
        ("placeholder", 1, "M=/path/to/model\n\npython t.py model.path=$M"),
        ("placeholder", 1, "cd /path/to/x\npython t.py"),
        ("placeholder", 2, "set -e\npushd /path/to/x\npython t.py"),
        ("placeholder", 2, 'ROOT=/YOUR_CHECKOUT\ncd "$ROOT/src" || exit 1\npython t.py'),
        ("placeholder", 2, "#!/bin/bash\n#SBATCH --account=your-account  # ask the admins\npython t.py"),
        ("placeholder", 2, "#SBATCH -t 1:00:00\n#SBATCH --exclusive -N <NODES>\npython t.py"),
        ("placeholder", 1, "#SBATCH -o /path/to/logs/%j.out\npython t.py"),
        ("rank-repeated", 2, "#SBATCH -N 2\nsrun torchrun --nnodes 2 --node_rank 0 --master_addr a t.py"),
        ("rank-repeated", 2, "#SBATCH -N2\nsrun torchrun --nnodes $SLURM_NNODES --node_rank $SLURM_NODEID t.py"),
        ("rank-repeated", 2, '#SBATCH -N2\nsrun bash -c "torchrun --nnodes 2 --node_rank $SLURM_PROCID t.py"'),
        ("hidden-exit-status", 2, "set -eo pipefail\nsrun bash -c 'torchrun t.py | tee log'"),
        ("hidden-exit-status", 1, "srun bash -c 'torchrun t.py; echo done'"),
        ("not-exported", 1, "HEAD=a\nsrun bash -c 'torchrun --master_addr $HEAD t.py'"),
        ("empty-value", 1, "srun bash -c 'torchrun t.py --lr $LR'"),
        ("split-value", 2, 'NAME="my run"\npython t.py --title $NAME --a 1'),
        ("split-value", 3, "D='/a b'\nO=$D/out\npython t.py trainer.output_dir=$O"),
        ("split-value", 1, "python t.py --output_dir runs/$(date)"),
        ("split-value", 1, "python t.py --run_name first try"),
        ("too-many-processes", 2, "#SBATCH --gpus-per-node=4\ntorchrun --nproc_per_node 8 t.py"),
        ("too-many-processes", 2, "#SBATCH -N1 --gpus-per-node a100:4\nsrun deepspeed --num_gpus 8 t.py"),
        ("too-many-processes", 2, "#SBATCH --gres=tmp:100,gpu:h100:2\nNPROC_PER_NODE=4 swift sft"),
        ("too-many-processes", 2, "#SBATCH --nodes=1 -G 2\nmpirun -np 4 python t.py"),
    ],
)
def test_other_spellings(project, code, line, script):
    assert (code, line) in [(finding["code"], finding["line"]) for finding in static_findings(project, script)]


@pytest.mark.parametrize(
    "script",
    [
        "set -e\npython t.py \\\n  --a 1 \\\n\necho done",
        "python t.py \\\n  --a 1 `# why` \\\n  --b 2",
        'A=(\n  --a 1\n  # --b 2\n  --c 3\n)\nB="\n  --d 1\n"\npython t.py "${A[@]}" $B',
        "cat <<EOF\n  --help <your name>\nEOF\ncase $1 in\n  -h | --help) exit ;;\n  --a)\n  ;;\nesac\npython t.py",
        "torchrun t.py | tee log\nexit ${PIPESTATUS[0]}",
        "torchrun t.py &\nwait $!",
        "until torchrun t.py; do sleep 1; done",
        "python prepare.py\ntorchrun t.py",
        "source optional.sh 2>/dev/null || true\npython t.py",
        "python -m venv e; source e/bin/activate\npython t.py",
        'python t.py --bf16 $EXTRA_ARGS --node $SLURM_NODEID --a "$1" --b "${B:-}"',
        "set -a\nNCCL_DEBUG=INFO\npython t.py",
        "NCCL_DEBUG=INFO\nexport NCCL_DEBUG\npython t.py",
        "if false; then\n  NCCL_DEBUG=INFO\nfi\npython t.py",
        "set -e; NCCL_DEBUG=INFO env true\npython t.py",
        "CUDA_VISIBLE_DEVICES=0,1\ndeepspeed t.py --gpus $CUDA_VISIBLE_DEVICES",
        "export CUDA_DEVICES=0 NCCL_IB_SL=1 NCCL_HOME=/x\npython t.py --a $CUDA_DEVICES",
        "set -e; sort </dev/null >/dev/null; python t.py --eos_token '<|end|>' --image_tag '<image>'",
        "# a comment\r\npython t.py",
        "CUDA_VISIBLE_DEVICES=0,1\ndeepspeed --include localhost:$CUDA_VISIBLE_DEVICES t.py",
        "#SBATCH -N 2\nCUDA_VISIBLE_DEVICES=0,1 mpirun -np 4 python t.py",
        "cd results\npython t.py",
        "mkdir your_runs; cd your_runs\npython t.py",
        "if false; then cd /path/to/x; fi\npython t.py",
        "#SBATCH -J your_job --comment '<any>' -p gpu # or <your partition>\n##SBATCH -A <account>\npython t.py",
        "#SBATCH --gpus-per-node=1\n#SBATCH --gpus-per-node=8\ntorchrun --nproc_per_node 8 t.py",
        "#SBATCH --gres=gpu:a100:2,gpu:v100:2\ntorchrun --nproc_per_node 4 t.py",
        "#SBATCH --gpus-per-node=4 --exclusive\ntorchrun --nproc_per_node 8 t.py",
        "#SBATCH --gpus-per-node=4 --ntasks=8\nmpirun -np 8 python t.py",
        "#SBATCH --gpus-per-node=1\n#SBATCH hetjob\n#SBATCH -G 1 -G 2\ntorchrun --nproc_per_node 8 t.py",
        "#SBATCH --gpus-per-node=1\nsrun --ntasks-per-node 8 python prepare.py",
        "#SBATCH --gpus-per-node=1\ntorchrun --nproc_per_node 8 t.py --backend gloo",
        "#SBATCH -N 2\nsrun -N1 -n1 torchrun --nnodes 2 --node_rank 0 --master_addr a t.py",
        "#SBATCH -N 2\nexport H=a\nsrun bash -c 'torchrun --nnodes 2 --node_rank $SLURM_NODEID --master_addr $H t.py'",
        "srun bash -c 'set -o pipefail; cd a && torchrun t.py 2>&1 | tee log'",
        'N="my run"; S="30 60"; D="a.json b.json"; python t.py --name "$N" --decay $S --data $D --epochs 9 /data',
        'MORE="--a 1"; python t.py --bf16 $MORE',
        "srun --gres=scratch:2 torchrun --nproc_per_node 8 t.py",
        "set -e; for n in 0 1; do torchrun --nnodes 2 --node_rank $n t.py; done",
    ],
)
def test_sound_scripts_give_nothing(project, script):
    assert static_findings(project, script) == []


def test_a_scripts_own_argument_may_override(project):
    assert static_findings(project, 'python t.py optim.lr=1 --a 1 "$@"', "optim.lr=2", "--a", "2") == []


def test_a_fault_in_a_sourced_file_names_that_file(project):
    project.write("env.sh", "A=1\r\n")
    (finding,) = static_findings(project, "source env.sh\npython t.py")
    assert (finding["code"], finding["file"]) == ("crlf", "env.sh")


def test_a_loop_reports_a_fault_once(project):
    script = "set -e; for n in 1 2 3; do python t.py --seed 0 --seed $n; done"
    assert codes(static_findings(project, script)) == ["conflicting-flag"]


def test_no_secret_is_printed(project):
    findings = static_findings(project, "python t.py --hf-token abcdef111 --a 1 --hf-token abcdef222")
    assert codes(findings) == ["conflicting-flag"] and "abcdef" not in json.dumps(findings)


def test_the_first_of_a_set_of_node_scripts_may_call_itself_localhost(project):
    project.write("node1.sh", "torchrun --nnodes 2 --node_rank 0 --master_addr localhost t.py")
    assert codes(findings_of(project, "--static", "node1.sh")) == ["loopback-master"]
    project.write("node2.sh")
    assert findings_of(project, "--static", "node1.sh") == []


def test_too_few_gpus_by_a_list_and_by_slurm_is_one_fault(project):
    script = "#SBATCH --gpus-per-node=2\nCUDA_VISIBLE_DEVICES=0,1 torchrun --nproc_per_node 4 t.py"
    assert codes(static_findings(project, script)) == ["too-many-processes"]
