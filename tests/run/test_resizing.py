"""`--set` and `--processes` make any launch small, and change none of the user's files."""

import json
import shlex
import sys

import pytest

from repro.launch.job import job_of
from repro.launch.process_count import with_processes
from repro.plan import EnvChange, Launch
from tests.support.project import assert_refused, launches, succeeded
from tests.support.runs import shown, stored, verdict

TRAINER = """
import sys
print("words", *sys.argv[1:])
if "--config" in sys.argv:
    print(open(sys.argv[sys.argv.index("--config") + 1]).read())
for step in range(1, 4):
    print("step", step, "loss", 1 / step)
"""
CONFIGS = {
    "big.yaml": "model:\n  layers: 48\n  sizes: [8, 8]\n  name: '1'\nlr: 0.1\nfast: false\n",
    "big.json": '{"model": {"layers": 48, "sizes": [8, 8], "name": "1"}, "lr": 0.1, "fast": false}',
    "big.toml": 'lr = 0.1\nfast = false\n[model]\nlayers = 48 # deep\nsizes = [8, 8]\nname = "1"\n',
}
SMALL = ("model.layers=2", "model.sizes=[1, 2, 3]", "model.name=7", "lr=1e-5", "fast=True")


@pytest.fixture(autouse=True)
def trainer(project):
    project.write("train.py", TRAINER)
    (project.bin / "python").symlink_to(sys.executable)


def setting(*assignments):
    return [f"--set={one}" for one in assignments]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_is_changed_in_a_copy_with_the_right_types(project, name):
    project.write(name, CONFIGS[name])
    succeeded(project.repro("run", *setting(*SMALL), "python", "train.py", "--config", name))
    (config,) = json.loads(stored(project, "plan.json").read_text())["steps"][0]["configs"]
    assert float(config["values"].pop("lr")) == 1e-5
    assert config["values"] == {"model.layers": "2", "model.sizes": "[1, 2, 3]", "model.name": '"7"', "fast": "true"}
    assert (project.path / name).read_text() == CONFIGS[name]
    assert json.loads(stored(project, "run.json").read_text())["set"] == list(SMALL)


@pytest.mark.parametrize(
    ("words", "assignment", "changed"),
    [
        ("--hidden-size 4096 --b 1", "hidden_size=8", "--hidden-size 8 --b 1"),
        ("--width=4096", "width=8", "--width=8"),
        ("-b 64", "b=2", "-b 2"),
        ("--sizes 1 2 3 --b 1", "sizes=4 5", "--sizes 4 5 --b 1"),
        ("--bf16 --b 1", "bf16=false", "--b 1"),
        ("+model.layers=48 a=1", "model.layers=2", "+model.layers=2 a=1"),
        ("-o Model.layers=48 a=1", "Model.layers=2", "-o Model.layers=2 a=1"),
    ],
)
def test_an_argument_is_changed_where_it_stands(project, words, assignment, changed):
    done = succeeded(project.repro("run", *setting(assignment), "python", "train.py", *words.split()))
    assert f"words {changed}\n" in done.stdout


def test_a_key_of_hydras_config_goes_on_the_command_line(project):
    project.write("conf/main.yaml", "model:\n  layers: 48\n")
    project.write("fit.py", "import hydra\n@hydra.main(config_path='conf', config_name='main')\ndef main(c): pass")
    plan = json.loads(project.repro("run", "--format=json", *setting("model.layers=2"), "python", "fit.py").stdout)
    assert launches(plan)[0]["argv"] == ["python", "fit.py", "model.layers=2"]


def test_a_dry_run_shows_the_change_and_writes_nothing(project, sandbox):
    project.write("big.yaml", CONFIGS["big.yaml"])
    project.write("train.sh", "torchrun --nproc_per_node 8 train.py --config big.yaml")
    done = succeeded(project.repro("run", "--format=json", "--processes=2", *setting("model.layers=2"), "train.sh"))
    (launch,) = launches(json.loads(done.stdout))
    assert (launch["argv"][2], launch["configs"][0]["values"]["model.layers"]) == ("2", "2")
    assert not (project.path / ".repro").exists()


def test_an_unknown_name_is_refused_before_the_script_runs(project, sandbox):
    project.write("big.yaml", CONFIGS["big.yaml"])
    project.write("train.sh", "touch ran; python train.py --config big.yaml")
    assert_refused(project.repro("run", *setting("layers=2"), "train.sh"), "the nearest are model.layers", status=2)
    assert not (project.path / "ran").exists()


def test_each_launch_of_a_script_gets_the_names_that_it_has(project, sandbox):
    project.write("train.sh", "python train.py --rows 9; python train.py --width 9")
    assert "words --rows 1" in succeeded(project.repro("run", *setting("rows=1", "width=2"), "train.sh")).stdout
    done = project.repro("run", *setting("widht=2"), "train.sh")
    assert_refused(done, "--set widht", status=2)
    assert "words" not in done.stdout


def test_two_runs_do_not_differ_in_their_copies_and_can_be_verified_and_replayed(project):
    project.write("big.yaml", CONFIGS["big.yaml"] + "output_dir: out\n")
    target = (*setting("model.layers=2"), "python", "train.py", "--config", "big.yaml")
    for _ in range(2):
        succeeded(project.repro("run", *target))
    succeeded(project.repro("diff", "last~1", "last"))
    assert "layers: 2" in succeeded(project.repro("replay", "last")).stdout + shown(project)["configs"][0]["text"]
    assert verdict(project, *target)["verdict"] == "identical"


def test_a_copy_with_a_secret_is_gone_after_the_run(project):
    project.write("big.yaml", "layers: 48\napi_key: made-up-Zq81xk\n")
    done = succeeded(project.repro("run", *setting("layers=2"), "python", "train.py", "--config", "big.yaml"))
    assert "layers: 2" in done.stdout
    assert not [path for path in project.path.glob(".repro/**/*") if path.is_file() and b"Zq81xk" in path.read_bytes()]


def test_a_recipe_is_resized_too(project):
    project.checkout("retool-sft")
    options = ("--no-check", "--processes=2", *setting("data.max_length=64"))
    succeeded(project.repro("run", *options, "retool-sft", "--ascend-env", "none"))
    assert {"--nproc_per_node=2", "data.max_length=64"} <= set(project.recorded_call()["argv"])


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("torchrun --nproc_per_node=8 t.py", "torchrun --nproc_per_node=2 t.py"),
        ("python -m torch.distributed.run t.py", "python -m torch.distributed.run --nproc_per_node 2 t.py"),
        ("accelerate launch --num_machines 2 --num_processes 16 t.py", "--num_processes 4 t.py"),
        ("accelerate launch t.py", "accelerate launch --num_processes 2 t.py"),
        ("deepspeed t.py", "deepspeed --num_gpus 2 t.py"),
        ("deepspeed --include localhost:4,5,6,7 t.py", "deepspeed --include localhost:4,5 t.py"),
        ("python -m paddle.distributed.launch --gpus 0,1,2,3 t.py", "--gpus 0,1 t.py"),
        ("mpirun -np 8 python t.py", "mpirun -np 2 python t.py"),
        ("srun -N1 --ntasks-per-node=8 python t.py", "srun -N1 --ntasks-per-node=2 python t.py"),
        ("swift sft --a 1", "swift sft --a 1"),
    ],
)
def test_each_launcher_gets_its_count(command, changed):
    launch = Launch(tuple(shlex.split(command)), "/none", (EnvChange("set", "NPROC_PER_NODE", "8"),))
    counted = with_processes(launch, job_of(launch, {}), 2)
    assert shlex.join(counted.argv).endswith(changed) and job_of(counted, {}).processes == 2


def test_processes_needs_a_launcher(project):
    assert_refused(project.repro("run", "--processes=2", "python", "train.py"), "needs a launcher", status=2)


def test_a_script_of_several_launches_does_not_start_with_an_unknown_name(project, sandbox):
    project.write("train.sh", "rm -r exp\npython train.py --lr 1\npython train.py --ckpt exp")
    project.write("exp/model.pt")
    assert_refused(project.repro("run", *setting("lrr=2"), "train.sh"), "the nearest are lr", status=2)
    assert (project.path / "exp/model.pt").exists()


def test_what_follows_a_switch_is_not_overwritten(project):
    done = project.repro("run", *setting("fp16=false"), "python", "train.py", "--fp16", "data.txt")
    assert_refused(done, "an argument after a switch", status=2)
    done = project.repro("run", *setting("fp16=false"), "python", "train.py", "--fp16", "True")
    assert "words --fp16 false" in done.stdout


def test_no_is_false_in_place_of_a_boolean(project):
    project.write("c.yaml", "amp: yes\n")
    assert "amp: false" in project.repro("run", *setting("amp=no"), "python", "train.py", "--config", "c.yaml").stdout
