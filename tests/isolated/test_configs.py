"""Configs in records, diffs, goldens, and the output that moves."""

import json
import os
import sys
import zipfile

import pytest

from tests.support.project import assert_refused, succeeded
from tests.support.runs import all_stored, commit_all, shown
from tests.support.tools import need_package

TRAINER = """
import json, os, sys, yaml
from repro.launch.configs.toml_reader import tomllib

def load(path):
    text = open(path).read()
    config = tomllib.loads(text) if path.endswith(".toml") else yaml.safe_load(text)
    base = load(os.path.join(os.path.dirname(path), config["_base_"])) if "_base_" in config else {}
    return base | config

config = load(sys.argv[1])
folder = config["trainer"]["output_dir"]
os.makedirs(folder, exist_ok=True)
open(f"{folder}/weights", "w").write("new")
for step in (1, 2):
    print("step", step, "loss", config["optim"]["lr"] / step)
"""
HYDRA_TRAINER = """
import os, hydra

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    os.makedirs(config.paths.save_dir, exist_ok=True)
    open(f"{config.paths.save_dir}/weights", "w").write("new")
    print("step 1 loss", config.optim.lr, "\\nstep 2 loss 0.5")

main()
"""
CONFIG = "optim:\n  lr: 0.05\ntrainer:\n  output_dir: out\n"
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")


def run_with(project, text, name="c.yaml"):
    project.write("train.py", TRAINER), project.write(name, text)
    return succeeded(project.repro("run", sys.executable, "train.py", name))


def differences(project):
    done = project.repro("diff", "--format", "json", "last~1", "last")
    return [
        (one["kind"], one["name"], one["a"], one["b"], one["minor"]) for one in json.loads(done.stdout)["differences"]
    ]


def test_a_changed_config_shows_by_key_once(project):
    run_with(project, CONFIG), commit_all(project), run_with(project, CONFIG)
    run_with(project, f"# tuned\n{CONFIG}".replace("0.05", "0.050"))
    assert differences(project) == []
    run_with(project, CONFIG.replace("0.05", "0.25").replace(" out\n", " other\n"))
    assert differences(project) == [
        ("config", "c.yaml: optim.lr", "0.050", "0.25", False),
        ("config", "c.yaml: trainer.output_dir", "out", "other", True),
    ]
    assert "c.yaml: optim.lr: 0.050 -> 0.25" in project.repro("diff", "last~1", "last").stdout
    succeeded(project.repro("report", "last~1", "last"))
    assert "<td>c.yaml: optim.lr</td><td>0.050</td><td>0.25</td>" in (project.path / "report.html").read_text()


def test_two_files_in_one_place_are_compared_by_key(project):
    run_with(project, CONFIG, "a.yaml"), run_with(project, CONFIG.replace("0.05", "0.25"), "b.yaml")
    assert differences(project) == [
        ("config", "b.yaml: optim.lr", "0.05", "0.25", False),
        ("flag", "arguments", "a.yaml", "b.yaml", True),
    ]


@pytest.mark.parametrize(
    ("name", "before", "after", "told"),
    [
        ("c.py", "a = 1\nlr = 1\n", "a = 1\nlr = 2\n", "c.py: line 2: lr = 1 -> lr = 2"),
        ("c.yaml", "{% a %}\nlr: 1", "{% a %}\nlr: 2", "c.yaml: line 2: lr: 1 -> lr: 2"),
        ("c.yaml", "lr: 1", "lr: [1", "c.yaml: keys and values -> text that does not parse"),
        ("c.yaml", "lr: 7.0e-6", "lr: 7e-6", "c.yaml: lr: 7.0e-6 -> 7e-6"),
        ("c.yaml", "id: 1", "id: '1'", 'c.yaml: id: 1 -> "1"'),
        ("c.json", '{"lr": 1e-5, "a": 1}', '{"a": 1, "lr": 0.00001}', "No difference."),
        ("c.toml", "[a]\nb = 1", "[a]\nb = 1\nc = [2]", "c.toml: a.c: (absent) -> [2]"),
    ],
)
def test_a_saved_plan_against_the_present(project, name, before, after, told):
    project.write(name, before)
    project.write("saved.json", project.repro("trace", "--format", "json", "python", "t.py", name).stdout)
    project.write(name, after)
    assert project.repro("diff", "saved.json", f"python t.py {name}").stdout == f"{told}\n"


def test_a_record_keeps_the_config_of_its_launch_masked(project):
    project.write("c.yaml", "lr: 1  # first\nwandb_api_key: SECRET1\n")
    project.write("t.py", "print(open('c.yaml').read()); open('c.yaml', 'w').write('lr: 2')")
    succeeded(project.repro("run", sys.executable, "t.py", "--config", "c.yaml"))
    succeeded(project.repro("export", "-o", "a.zip", "last"))
    (config,) = shown(project, "a.zip")["configs"]
    assert (config["values"]["lr"], config["text"]) == ("1", "lr: 1  # first\nwandb_api_key: ***\n")
    with zipfile.ZipFile(project.path / "a.zip") as archive:
        assert not any(b"SECRET1" in archive.read(name) for name in archive.namelist())


def test_a_replay_lists_a_changed_config_as_drift(project):
    run_with(project, CONFIG), project.write("c.yaml", CONFIG.replace("0.05", "0.25"))
    assert_refused(project.repro("replay", "--strict", "last"), "c.yaml: optim.lr: 0.05 -> 0.25")


def test_a_golden_covers_the_config_that_a_script_writes(project, sandbox):
    project.write("pyproject.toml", '[tool.repro]\nscripts = ["go.sh"]')
    project.write("go.sh", "echo 'lr: 0.05 # a' > made.yaml\npython t.py --config made.yaml")
    succeeded(project.run(*PYTEST, "--repro-update"))
    (config,) = json.loads((project.path / "goldens/go.sh.json").read_text())["steps"][0]["configs"]
    assert config == {"path": "<WORKDIR>/made.yaml", "named_by": "--config", "values": {"lr": "0.05"}}
    project.write("go.sh", "echo 'lr: 0.05 # b' > made.yaml\npython t.py --config made.yaml")
    succeeded(project.run(*PYTEST))
    project.write("go.sh", "echo 'lr: 5.0' > made.yaml\npython t.py --config made.yaml")
    assert_refused(project.run(*PYTEST), "made.yaml: lr: 0.05 -> 5.0")


@pytest.mark.parametrize(
    "files",
    [
        {"c.yaml": f"{CONFIG}token: SECRET1"},
        {"c.json": '{"optim": {"lr": 0.05}, "trainer": {"output_dir": "out"}}'},
        {"c.toml": "[optim]\nlr = 0.05\n[trainer]\noutput_dir = 'out'"},
        {"conf/a/c.yaml": "_base_: ../base.yaml", "conf/base.yaml": CONFIG},
        {"conf/c.yaml": "_base_: base.yaml\ntrainer: {output_dir: out}", "conf/base.yaml": "optim: {lr: 0.05}"},
    ],
    ids=["yaml", "json", "toml", "in-the-base", "beside-a-base"],
)
def test_an_output_in_a_config_moves(project, files):
    kept = {**files, "out/weights": "PRECIOUS"}
    for name, text in {**files, "train.py": TRAINER}.items():
        project.write(name, text)
    command = (sys.executable, "train.py", next(iter(files)))
    succeeded(project.repro("run", *command)), project.write("out/weights", "PRECIOUS")

    assert "identical" in succeeded(project.repro("replay", "last")).stdout
    assert succeeded(project.repro("verify", *command)).stdout.startswith("identical")
    assert {name: (project.path / name).read_text() for name in kept} == kept
    assert len(list(project.path.glob(".repro/outputs/*/out/weights"))) == 3
    assert not any("SECRET1" in text for text in all_stored(project.path / ".repro"))
    assert all(minor for *_, minor in differences(project))


def test_a_hydra_folder_is_compared_and_its_output_moves(project):
    need_package("hydra")
    project.write("train.py", HYDRA_TRAINER)
    project.write("conf/config.yaml", "defaults: [{optim: adam}, _self_]\nroot: runs\npaths: {save_dir: '${root}/a'}")
    project.write("conf/optim/adam.yaml", "lr: 1e-3"), project.write("conf/optim/sgd.yaml", "lr: 0.1")
    for arguments in ([], ["optim=sgd"]):
        assert "warning" not in succeeded(project.repro("run", sys.executable, "train.py", *arguments)).stderr
    assert ("config", "conf/optim/sgd.yaml: lr", "1e-3", "0.1", False) in differences(project)

    project.write("runs/a/weights", "PRECIOUS")
    before = sorted(project.path.glob("outputs/**/*"))
    succeeded(project.repro("verify", sys.executable, "train.py"))
    assert (project.path / "runs/a/weights").read_text() == "PRECIOUS"
    assert sorted(project.path.glob("outputs/**/*")) == before


SFT = """
import sys
from dataclasses import dataclass

import torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments, set_seed

@dataclass
class Data:
    train_file: str

data, arguments = HfArgumentParser((Data, TrainingArguments)).parse_yaml_file(sys.argv[1])
set_seed(arguments.seed)
rows = [torch.tensor(list(line.strip().encode())) for line in open(data.train_file)]
model = GPT2LMHeadModel(GPT2Config(vocab_size=128, n_positions=16, n_embd=16, n_layer=1, n_head=2))
Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows]).train()
"""
SFT_CONFIG = """\
train_file: data/train.txt
output_dir: out
use_cpu: true
learning_rate: 1.0e-2
per_device_train_batch_size: 4
max_steps: 6
logging_steps: 1
save_steps: 6
report_to: none
disable_tqdm: true
"""


@pytest.mark.cpu
def test_a_real_trainer_from_one_yaml_file(project):
    need_package("accelerate")
    project.env["PATH"] = f"{os.path.dirname(sys.executable)}:{project.env['PATH']}"
    project.write("sft.py", SFT), project.write("sft.yaml", SFT_CONFIG), project.write("pyproject.toml")
    project.write("data/train.txt", "".join(f"{n:03} and {n + 1:03}\n" for n in range(32)))
    command = ("accelerate", "launch", "sft.py", "sft.yaml")
    project.write(
        "test_it.py", f"def test_it(trace_script, assert_golden):\n    assert_golden(trace_script(*{command}))"
    )
    succeeded(project.run(*PYTEST, "--repro-update"))
    assert succeeded(project.repro("check", *command)).stdout == "No fault found.\n"

    succeeded(project.repro("run", *command))
    run, weights = shown(project), project.path / "out/checkpoint-6/model.safetensors"
    losses, saved = [point["loss"] for point in run["metrics"]], weights.stat().st_mtime_ns
    assert (run["target"], len(losses)) == ("sft.py", 6) and losses[-1] < losses[0]
    assert run["inputs"]["train_file"]["kind"] == "full"
    assert "Losses: identical over 6 steps" in succeeded(project.repro("replay", "--strict", "last")).stdout

    project.write("sft.yaml", SFT_CONFIG.replace("1.0e-2", "1.0e-4"))
    assert succeeded(project.repro("verify", *command)).stdout.startswith("identical over 6 steps")
    assert weights.stat().st_mtime_ns == saved and "output_dir: out\n" in (project.path / "sft.yaml").read_text()
    change = "sft.yaml: learning_rate: 1.0e-2 -> 1.0e-4"
    assert_refused(project.repro("diff", run["id"], "last"), change, "differ first at step 2")
    assert_refused(project.run(*PYTEST), change)

    project.write("sft.yaml", SFT_CONFIG.replace("1.0e-2", "1e-4").replace("train.txt", "absent.txt"))
    assert_refused(project.repro("check", *command), "sft.yaml:1: error", "sft.yaml:4: warning")
