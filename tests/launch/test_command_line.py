"""The one parser, the table of launchers, roles and overrides."""

import shlex
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.diff.commands import meaning
from repro.launch.argv import parse_arguments
from repro.launch.command import CommandLine
from repro.launch.job import Job
from repro.launch.overrides import overridden, words_in
from repro.launch.roles import is_bookkeeping, role_of
from repro.launch.source import imported_by
from tests.support.checking import codes, findings_of
from tests.support.project import ROOT, commands

WORDS = st.sampled_from(
    shlex.split(
        "python torchrun srun uv run bash env mpirun accelerate launch t.py -m -c -o -N2 -- : --a --a=1 --b_c --nproc "
        "1 -1 a=1 +a.b=2 ~a x/y '' 'python t.py | cat' --output_dir"
    )
)


@given(st.lists(WORDS | st.text(max_size=4), max_size=12))
def test_no_word_is_lost(words):
    arguments = parse_arguments(words)
    assert words_in(arguments) == words
    assert all(words[one.at : one.end] == list(one.words) for one in arguments)


@given(st.lists(WORDS, min_size=1, max_size=10), st.data())
def test_a_new_word_anywhere_is_a_difference(words, data):
    index = data.draw(st.integers(0, len(words)))
    assert "NEW" in str(meaning([*words[:index], "NEW", *words[index:]]))
    job = Job(words, {})
    assert job.command.name is not None and list(job.settings) is not None and (job.world_size or 1) > -2


@pytest.mark.parametrize(
    ("line", "starters", "trainer", "arguments"),
    [
        ("python -u -W ignore t.py -m x", "python", "t.py", "-m x"),
        ("python3.12 -um pkg.fit a=1", "python", "pkg.fit", "a=1"),
        ("python -mpkg.fit a=1", "python", "pkg.fit", "a=1"),
        ("python -c 'import t' --a", "python", None, "'import t' --a"),
        ("./train --backend deepspeed --x a.py", "", "./train", "--backend deepspeed --x a.py"),
        ("torchrun --log_dir x.py t.py", "torchrun", "t.py", ""),
        ("torchrun --standalone --no-python ./train 1", "torchrun", "./train", "1"),
        ("torchrun --no_py python -u t.py", "torchrun python", "t.py", ""),
        ("python -m torch.distributed.launch --use_env -m pkg.fit", "python torchrun", "pkg.fit", ""),
        ("deepspeed --bind_cores_to_rank --module pkg.fit --a", "deepspeed", "pkg.fit", "--a"),
        ("accelerate launch --same_network -m pkg.fit c.yaml", "accelerate", "pkg.fit", "c.yaml"),
        ("mpirun -genv A 1 -mca a b -np 2 ./train : -np 1 x", "mpirun", "./train", ""),
        ("uv --quiet run --with torchrun --frozen t.py", "uv", "t.py", ""),
        ("uv sync --extra a", "", "uv", "sync --extra a"),
        ("conda run -n python --no-capture-output torchrun t.py", "conda torchrun", "t.py", ""),
        ("env -u B A=1 nohup timeout -k 1 5 taskset -c 0 python t.py", "env nohup timeout taskset python", "t.py", ""),
        ("srun -lN2 -J python --exclusive ./train", "srun", "./train", ""),
        ("srun singularity exec --nv a.sif torchrun t.py", "srun singularity torchrun", "t.py", ""),
        ("ray job submit --no-wait -- python -m pkg.fit", "ray python", "pkg.fit", ""),
        ("srun bash -lc 'python a.py; A=1 torchrun t.py --b \"x y\" >log'", "srun bash torchrun", "t.py", "--b 'x y'"),
        ("swift sft --plugin x.py", "swift", None, "sft --plugin x.py"),
    ],
)
def test_who_starts_what(line, starters, trainer, arguments):
    command = CommandLine(shlex.split(line), {})
    assert " ".join(starter.launcher.name for starter in command.starters) == starters
    assert (command.trainer, shlex.join(words_in(command.arguments))) == (trainer, arguments)


@pytest.mark.parametrize(
    ("line", "nodes", "processes"),
    [
        ("torchrun --nproc_per 8 --nnode 2 t.py", 2, 8),
        ("deepspeed --include a:0,1@b:0,1 t.py", 2, None),
        ("deepspeed --hostfile h t.py", None, None),
        ("msrun --worker_num=16 t.py", 2, 8),
        ("msrun --worker_num=4 t.py", 1, 4),
        ("mpiexec -n 8 -perhost 4 python t.py", 2, 4),
        ("env PBS_NODEFILE=f mpirun -np 8 python t.py", None, None),
        ("env PADDLE_NNODES=3 python -m paddle.distributed.launch --gpus 0,1 t.py", 3, 2),
        ("env NPROC_PER_NODE=4 swift rlhf", 1, 4),
        ("env NPROC_PER_NODE=4 llamafactory-cli export a.yaml", None, None),
        ("env N=3 srun bash -c 'export P=2; torchrun --nnodes $N --nproc_per_node ${P} t.py'", 3, 2),
    ],
)
def test_the_shape_of_a_job(line, nodes, processes):
    job = Job(shlex.split(line), {})
    assert (job.nodes, job.processes) == (nodes, processes)


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("output", "--save --out_dir --outputDir --outdir --exp-dir --save_model_path trainer.default_local_dir"),
        ("log", "--log_dir --logdir --tensorboard-dir logger.wandb.save_dir --log_file"),
        ("checkpoint", "--checkpoint_dir --ckpt_path checkpoint.folder"),
        ("data", "--train_file data.val_files --data-path --image_folder DATA_DIR"),
        ("model", "--model model.path --model_name_or_path --tokenizer-model"),
        ("config", "--config --deepspeed --cfg_file deepspeed_config_file"),
        ("resume", "--load --resume_from_checkpoint --load_path"),
        ("label", "--run_name trainer.project_name --wandb_entity"),
        (None, "--dropout --timeout --layout_path --dialog_file rollout.n --catalog_dir --blog_path optimizer.name"),
    ],
)
def test_roles_go_by_whole_words(role, names):
    assert {name: role_of(name) and role_of(name).value for name in names.split()} == dict.fromkeys(names.split(), role)


def test_what_seldom_moves_a_loss():
    minor = "--output_dir --run_name --save_steps --logging_steps --report_to trainer.logger --wandb_project"
    major = (
        "--dropout_rate --drop_out --output_size --out_channels --model_name optim.name --log_std --data_dir "
        "actor_rollout_ref.rollout.n ref.log_prob_micro_batch_size --projection_dim --max_output_length"
    )
    assert [name for name in f"{minor} {major}".split() if is_bookkeeping(name)] == minor.split()


@pytest.mark.parametrize(
    ("own", "given", "expected"),
    [
        ("--epochs 90 /data", "--epochs 5", "--epochs 5 /data"),
        ("-a resnet50 /data --b 1", "-a vit", "-a vit /data --b 1"),
        ("--model resnet50 train", "--model vit", "--model vit train"),
        ("--output_dir runs/a data/b", "--output_dir c", "--output_dir c data/b"),
        ("--lr=1 /data", "--lr 2", "--lr=2 /data"),
        ("--bf16 c.yaml", "--bf16", "--bf16 c.yaml"),
        ("--bf16 False x", "--bf16", "--bf16 x"),
        ("--lr 1 --b 2 --lr 3", "--lr 4", "--lr 1 --b 2 --lr 4"),
        ("--sizes 1 2 3 /data", "--sizes 4 5", "--sizes 4 5 /data"),
        ("--data a.json b.json", "--data c.json", "--data c.json"),
        # `b` may be a value or a positional word, and the later flag wins either way.
        ("--optimizer a b", "--optimizer c", "--optimizer a b --optimizer c"),
        ("--config-name base optim.lr=1", "--config-name big", "--config-name big optim.lr=1"),
        ("--config-name base a.b=1", "a.b=2 c=3", "--config-name base a.b=2 c=3"),
        ("a.b=1 --multirun", "c=3 --cfg job", "a.b=1 c=3 --multirun --cfg job"),
        ("+a.b=1", "a.b=2", "+a.b=2"),
        ("--run_name lr=1 --b 2", "--run_name lr=2", "--run_name lr=2 --b 2"),
        ("-o a=1 -o b=2", "-o a=3 -o c=4", "-o a=3 -o b=2 -o c=4"),
        ("--opts a=1 b=2 --x 1", "--opts c=3 a=4", "--opts a=4 b=2 c=3 --x 1"),
        ("--a 1 -- rest", "--b 2", "--a 1 --b 2 -- rest"),
    ],
)
def test_an_override_changes_one_value(own, given, expected):
    assert words_in(overridden(parse_arguments(own.split()), parse_arguments(given.split()))) == expected.split()


def test_a_new_launcher_is_one_row(project, sandbox):
    package = shutil.copytree(ROOT / "repro", project.home / "copy/repro")
    table = package / "launch/launchers.py"
    row = 'Launcher(("spread",), subcommand=("go",), processes=("--each",)),'
    table.write_text(table.read_text().replace("LAUNCHERS = (", f"LAUNCHERS = ({row}"))
    environ = {"PYTHONPATH": package.parent}

    plan = project.trace("spread status; CUDA_VISIBLE_DEVICES=0 spread go --each 2 t.py", env=environ)
    assert commands(plan) == ["spread go --each 2 t.py"]
    assert codes(findings_of(project, "--static", "train.sh", env=environ)) == ["too-many-processes"]
    told = project.repro("diff", "spread go --each 2 t.py", "spread go --each=3 t.py", env=environ).stdout
    assert told == "spread --each: 2 -> 3\n"


def test_the_modules_that_a_trainer_imports():
    text = "import os.path as p, lightning\n    from torch.nn import a, b\nfrom . import c\nfrom importlib import d\n"
    assert imported_by(text) == {"os", "lightning", "torch", "importlib"}
