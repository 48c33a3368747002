"""`repro port`, and the recipes that it writes."""

import os
import sys

import pytest

from repro.port.porting import Refusal
from tests.support.porting import argv_of, mistranslate, port_of, ported
from tests.support.project import LEGACY, OCR, RECORDER, RETOOL, assert_refused, succeeded
from tests.support.runs import shown
from tests.support.tools import need_package, shared_folder

pytestmark = pytest.mark.usefixtures("sandbox")
TYPICAL = """\
#!/bin/bash
set -eo pipefail
export NCCL_DEBUG=WARN
# Processes on this node
GPUS=2
LR=1e-5  # peak rate
EPOCHS=${EPOCHS:-3}
USE_BF16=true
DEVICE=cpu
OUT=out/lr$LR
BATCH=$((GPUS * 4))
ARGS="--lr $LR --epochs $EPOCHS --batch $BATCH"
if [ "$USE_BF16" = true ]; then
  ARGS="$ARGS --bf16"
fi
mkdir -p $OUT
torchrun --nproc_per_node $GPUS train.py $ARGS --device $DEVICE --output_dir $OUT "$@" 2>&1 | tee $OUT/train.log
LINES=$(wc -l < $OUT/train.log)
echo "lines: $LINES"
"""


def test_settings_become_typed_options_and_the_rest_stays_logic(project):
    text = ported(project, TYPICAL)
    for line in ('gpus: int = option(2, "Processes on this node"', 'lr: str = option("1e-5", "peak rate", decimal'):
        assert line in text
    assert "batch = options.gpus * 4" in text and "if options.use_bf16:" in text
    assert argv_of(project, "--gpus", "4", "--use-bf16", "false", "--device", "x", "a=1", env={"EPOCHS": 9}) == (
        "torchrun --nproc_per_node 4 train.py --lr 1e-5 --epochs 9 --batch 16 --device x --output_dir out/lr1e-5 a=1"
    )
    assert argv_of(project, "--warmup", "5").endswith("--warmup 5")
    assert_refused(project.repro("run", "recipe.py", "--gpus", "many"), "--gpus must be a whole number")
    assert "Processes on this node" in project.repro("run", "recipe.py", "--help").stdout


def test_the_recipe_its_shim_and_its_test_all_work(project):
    need_package("ruff"), need_package("mypy")
    project.program("torchrun", RECORDER + "print('one')"), project.write("train.py")
    ported(project, TYPICAL, "--shim", "--test")
    succeeded(
        project.run(sys.executable, "-m", "ruff", "check", "--select", "E,F,W,I,B,UP", "--line-length", "120", ".")
    )
    succeeded(project.run(sys.executable, "-m", "mypy", "--strict", "recipe.py"))
    environ = {"PATH": f"{project.env['PATH']}:{os.path.dirname(sys.executable)}"}
    assert succeeded(project.run("./recipe.sh", "--gpus", "7", env=environ)).stdout == "one\nlines: 1\n"
    assert project.recorded_call()["argv"][-2:] == ["--gpus", "7"] and shown(project)["target"] == "train.sh"
    for option in (["--repro-update"], []):
        succeeded(project.run(sys.executable, "-m", "pytest", "-q", *option))
    assert_refused(project.repro("check", "--static", "recipe.py", "--", "--lr", "2"), "conflicting-flag", status=0)
    assert "  recipe.py" in succeeded(project.repro("submit", "slurm", "--dry-run", "recipe.py")).stdout


def test_parse_options_flags_and_positional_arguments_keep_working(project):
    script = f"""
        dir=exp
        stage=2
        stage=1
        model=$dir/final.pt
        . {project.repro("helpers").stdout.strip()}/parse_options.sh || exit 1
        [ $stage -le 1 ] && python train.py --dir $dir --model $model --name "${{1:-none}}"
    """
    ported(project, script)
    assert argv_of(project, "--dir", "a", "b c") == "python train.py --dir a --model exp/final.pt --name b c"
    assert argv_of(project, "--model", "m").endswith("--model m --name none")


def test_variables_that_differ_only_in_case_keep_their_own_flags(project):
    helpers = project.repro("helpers").stdout.strip()
    ported(project, f"IDS=a\nids=b\n. {helpers}/parse_options.sh\npython t.py $IDS $ids")
    assert argv_of(project, "--ids", "y", "--IDS", "x") == argv_of(project, "--ids-upper", "x", "--ids", "y")
    assert argv_of(project, "--ids", "y") == "python t.py a y"


def test_a_recipe_that_reads_no_arguments_gives_them_to_its_trainer(project):
    ported(project, "torchrun --nnodes 1 t.py --lr 1 --a 2")
    assert argv_of(project, "--", "--lr", "5", "--b") == "torchrun --nnodes 1 t.py --lr 5 --a 2 --b"


def test_a_substitution_stays_a_visible_call_and_is_contained_in_the_proof(project):
    text = ported(project, 'IDS=0,1\nN=$(echo $IDS | tr , "\\n" | tee left | wc -l)\ntorchrun --nproc_per_node $N t.py')
    assert "script.output(" in text and not (project.path / "left").exists()
    assert argv_of(project, "--ids", "1,2,3") == "torchrun --nproc_per_node 3 t.py"


def test_steps_run_in_their_turn(project):
    script = """
        set -e
        fail() { echo "no $1"; exit 3; }
        NAME=a
        [ "$NAME" != bad ] || fail "$NAME"
        python t.py $NAME > data.txt
        for word in $(cat data.txt); do touch $word.made; done
        python t.py b
    """
    project.program("python", "import sys; print(sys.argv[2]); print('noise', file=sys.stderr)"), project.write("t.py")
    ported(project, script)
    assert succeeded(project.repro("run", "recipe.py")).stdout == "b\n"
    assert (project.path / "data.txt").read_text() == "a\n" and (project.path / "a.made").exists()
    assert_refused(project.repro("run", "recipe.py", "--name", "bad"), "no bad", status=3)


def test_a_loop_over_the_arguments_and_set_u(project):
    script = """
        set -u
        STEPS=5
        while [ $# -gt 0 ]; do
          case $1 in
            --fast) MODE=$FAST_MODE; REST+=(--mode "$MODE"); shift ;;
            *) REST+=("$1"); shift ;;
          esac
        done
        python t.py --steps $STEPS "${REST[@]}"
    """
    ported(project, script)
    assert (
        argv_of(project, "--steps", "-1", "x", "--fast", env={"FAST_MODE": "m"}) == "python t.py --steps -1 x --mode m"
    )
    assert_refused(project.repro("run", "recipe.py", "--fast"), "needs the variable FAST_MODE")


def test_a_loop_with_no_case_for_an_argument_does_not_hang(project):
    ported(project, "A=1\nwhile [ $# -gt 0 ]; do case $1 in -a) A=$2; shift 2 ;; esac; done\npython t.py $A")
    assert_refused(project.repro("run", "recipe.py", "other"), "does not take the argument 'other'")


def test_a_secret_stays_out_of_the_recipe(project):
    assert "abcdef" not in ported(
        project, "export HF_TOKEN=abcdef1\nKEY_PASSWORD=abcdef2\npython t.py --p $KEY_PASSWORD"
    )


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ("A=1\nshopt -s nullglob\npython t.py", "train.sh:2: no port for `shopt`"),
        ("torchrun t.py < train.sh", "in other than a log"),
        ("python t.py --hf-token abcdef1", "a secret"),
        ("bash -c 'python t.py'", "no launch of its own"),
        ("N=1\n[ $N = 1 ] || python a.py $((1 / (N - 2)))\npython t.py", "the proof fails with --n"),
        ("echo usage", "no launch"),
        ("python t.py\r\n", "CRLF"),
    ],
)
def test_a_refusal_names_its_reason_and_writes_nothing(project, script, told):
    project.write("train.sh", script)
    assert_refused(project.repro("port", "train.sh", "-o", "recipe.py", "--shim", "--test"), told)
    assert [path.name for path in project.path.iterdir()] == ["train.sh"]


def test_the_proof_catches_a_frozen_value(project, monkeypatch):
    mistranslate(monkeypatch, "options.gpus * 4", "8")
    with pytest.raises(Refusal, match="fails with --gpus: word 9 of launch 1 is '16' in the script, and '8'"):
        port_of(project, TYPICAL)


def test_a_locale_that_cannot_hold_the_script_is_named(project):
    project.write("train.sh", "python t.py café")
    assert_refused(project.repro("port", "train.sh", env={"LC_ALL": "C", "PYTHONUTF8": 0}), "LC_ALL=C.UTF-8")


def test_nothing_is_overwritten_unasked(project):
    project.write("train.sh", "python t.py"), project.write("train.py", "mine")
    assert_refused(project.repro("port", "train.sh", "-o", "train.py"), "--force")
    assert_refused(project.repro("run", "train.py"), "not a recipe")
    succeeded(project.repro("port", "train.sh", "-o", "train.py", "--shim", "--force"))
    assert (project.path / "train.sh").read_text() == "python t.py"


def test_an_error_in_a_recipe_names_its_line(project):
    project.write("recipe.py", ported(project, "python t.py").replace("return script.build()", "return 1 / 0"))
    assert_refused(project.repro("run", "recipe.py"), "recipe.py:17: ZeroDivisionError")


@pytest.mark.parametrize(
    ("original", "args", "recipe"),
    [
        ("finetune_ocr2.sh", [], OCR),
        ("run_qwen3_4b_sft_npu.sh", [], RETOOL),
        ("run_multi_node_multi_gpu.sh", ["--master-addr", "a", "--node-rank", "1"], ["zipformer"]),
    ],
)
def test_the_originals_port_and_launch_what_our_recipes_do(project, original, args, recipe):
    project.write("shared/parse_options.sh", (LEGACY / "shared/parse_options.sh").read_text())
    project.write(original, (shared_folder() / "originals" / original).read_bytes())
    environ = {"CUDA_VISIBLE_DEVICES": "0,1", "PATH": f"{project.env['PATH']}:{os.path.dirname(sys.executable)}"}
    succeeded(project.repro("port", original, "-o", "recipe.py", "--", *args, env=environ))
    ours = " ".join(project.launch(*recipe, *args, env=environ)["argv"])
    assert argv_of(project, *args, env=environ) == ours
