"""What was asked for must take effect."""

import pytest

from tests.support.checking import codes, static_findings

NODES = "torchrun --nnodes 2 --node_rank 0 --master_addr head"
SBATCH = "#SBATCH --nodes=2\n#SBATCH --ntasks-per-node={}\nsrun torchrun --nnodes 2 --nproc_per_node 4 {} t.py"
RENDEZVOUS = "--rdzv_backend c10d --rdzv_endpoint head:1"


@pytest.mark.parametrize(
    ("wrong", "right", "code"),
    [
        ("python t.py | tee run.log a.b=3", "python t.py a.b=3 | tee -a run.log lr=0.1.log", "lost-arguments"),
        ("python t.py | tee run.log --lr 3", "python t.py | tee --append run.log", "lost-arguments"),
        ("ulimit -n\n#SBATCH --time=1\npython t.py", "python t.py\ncat <<E\n#SBATCH --time=1\nE", "ignored-directive"),
        ("python t.py \u2013lr 0.1", "python t.py --name 'a \u2013b'", "pasted-text"),
        ("python t.py --lr 1e\u22124", "python t.py --name 3\u20134", "pasted-text"),
        ("python t.py out=\u201cx\u201d", "python t.py --name it\u2019s", "pasted-text"),
        ("python t.py --lr\u00a00.1", "python t.py --prompt a\u00a0b", "pasted-text"),
        ("python t.py --weight_decay 0,1", "python t.py --gpus 0,1 --lr_decay 30,60", "pasted-text"),
        (
            "CUDA_VISIBLE_DEVICES=2 python t.py --device npu",
            "CUDA_VISIBLE_DEVICES=2 ASCEND_RT_VISIBLE_DEVICES=2 python t.py --device npu",
            "devices-ignored",
        ),
        (SBATCH.format(4, RENDEZVOUS), SBATCH.format(1, f"{RENDEZVOUS} --rdzv_id $RANDOM"), "too-many-processes"),
        (
            f"PORT=$((RANDOM % 99 + 20000))\n{NODES} --master_port $PORT t.py",
            "PORT=$((RANDOM % 99 + 20000))\ntorchrun --master_port $PORT t.py",
            "nodes-disagree",
        ),
    ],
    ids=range(11),
)
def test_a_fault_is_found_and_its_look_alike_is_not(project, wrong, right, code):
    def found(script):
        return codes(static_findings(project, script))

    assert [[one for one in found(script) if one != "hidden-exit-status"] for script in (wrong, right)] == [[code], []]


def test_a_decimal_comma_in_a_config(project):
    project.write("c.yaml", "gpus: 0,1\nlr: 0,1")
    (finding,) = static_findings(project, "python t.py --config c.yaml")
    assert (finding["code"], finding["line"], finding["fix"]) == ("config-number-as-text", 2, "write 0.1")


@pytest.mark.parametrize(
    ("words", "argument", "expected"), [("$@", "My Drive", ["split-value"]), ('"$@"', "a b", []), ("$1", "a=1 b=2", [])]
)
def test_an_argument_that_the_script_splits(project, words, argument, expected):
    assert codes(static_findings(project, f"python t.py {words}", argument)) == expected


def test_trl_is_a_launch(project):
    assert len(project.trace("trl sft --model_name_or_path m")["steps"]) == 1
