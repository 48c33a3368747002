import json
import os
import sys

import pytest

from tests.support.project import assert_refused, succeeded
from tests.support.runs import LAUNCH, shown, training_project
from tests.support.tools import need_package

TORCH = """
import os, random, sys, numpy, torch
torch.backends.cudnn.benchmark = True
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
for step in range(1, 5):
    loss = model(torch.randn(4, 8)).square().mean()
    loss += random.random() + numpy.random.default_rng().random() + numpy.random.rand()
    sys.stdout.write(f"step {step} loss {loss.item():.8f}\\n")
seen = torch.initial_seed(), torch.backends.cudnn.benchmark, getattr(sys, "mine", 0)
print(*seen, end="", file=open(f"rank{os.environ.get('RANK')}", "w"))
"""


def verdict(project, *options, args=(), **details):
    done = project.repro("verify", "--format", "json", *options, "train.sh", *args, **details)
    assert done.stdout, done.stderr
    return {**json.loads(done.stdout), "status": done.returncode}


def test_a_seeded_trainer_is_identical_and_leaves_its_own_folder_alone(project):
    done = succeeded(training_project(project).repro("verify", "train.sh"))
    assert done.stdout.startswith("identical over 8 steps, to the 7 digits")
    assert not (project.path / "out").exists() and len(list(project.path.glob(".repro/outputs/*/out"))) == 2


def test_runs_that_were_not_launched_alike(project):
    found = verdict(training_project(project, f"{LAUNCH} --lr 0.$$"))
    assert (found["status"], found["step"]) == (1, 3) and "--lr" in found["causes"][0]


def test_steps_stops_each_run_without_touching_its_flags(project):
    training_project(project, f"{LAUNCH} --steps 100000 --pause 0.02 > t.log")
    found = verdict(project, "--steps", "3")
    assert (found["verdict"], found["steps"], shown(project)["status"]) == ("identical", 3, "stopped")


@pytest.mark.parametrize(
    ("script", "options", "expected", "told"),
    [
        (f"{LAUNCH} --steps 0", [], "no-losses", "--pattern"),
        (LAUNCH, ["--in-place"], "no-losses", "resumed"),
        (f"cat log || {LAUNCH} > log", ["--in-place"], "no-losses", "run 2 launched nothing"),
        (f"{LAUNCH}; exit 3", [], "failed", "status 3"),
        (f"{LAUNCH} --data train.py | cat", [], "failed", "ValueError"),
        (f"{LAUNCH} --lr nan", [], "nan", "NaN at step 3"),
    ],
)
def test_what_is_never_identical(project, script, options, expected, told):
    found = verdict(training_project(project, script), *options)
    assert (found["verdict"], found["status"]) == (expected, 1 if expected == "nan" else 2) and told in found["message"]


def test_a_pattern_of_ones_own(project):
    training_project(project, f"{LAUNCH} | sed 's/loss/L/'")
    assert verdict(project, "--pattern", r"step (\d+) L (\S+)")["verdict"] == "identical"
    assert_refused(project.repro("verify", "--pattern", "(", "train.sh"), "not a regular expression", status=2)


def test_a_golden_curve(project):
    assert verdict(training_project(project), "--save", "golden.txt")["status"] == 0
    golden = project.path / "golden.txt"
    golden.write_bytes(b"\xef\xbb\xbf" + golden.read_bytes().replace(b"\n", b"\r\n"))
    assert verdict(project, "--against", golden)["verdict"] == "identical"
    assert verdict(project, "--against", golden, args=["--lr", "0.1001"])["step"] == 3
    golden.write_bytes(golden.read_bytes().replace(b"python: ", b"python: 2"))
    assert verdict(project, "--against", golden, args=["--lr", "0.1001"])["verdict"] == "close"
    assert_refused(project.repro("verify", "--save", "train.py", "train.sh"), "golden curve", status=2)


def test_the_plugins_assertion(project):
    training_project(project).write("pyproject.toml")
    project.write("test_it.py", "def test_it(assert_golden_curve):\n    assert_golden_curve('train.sh', steps=4)")
    pytest_ = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
    assert_refused(project.run(*pytest_), "--repro-update")
    succeeded(project.run(*pytest_, "--repro-update")), succeeded(project.run(*pytest_))
    project.write("data.txt", "6")
    assert_refused(project.run(*pytest_), "differ first at step 1")


@pytest.mark.cpu
def test_an_unseeded_torch_trainer_is_made_deterministic(project, next_port):
    need_package("torch")
    project.write("train.py", TORCH), project.write("mine/sitecustomize.py", "import sys; sys.mine = 'ran'")
    torchrun = f"{sys.executable} -m torch.distributed.run --nproc_per_node 2 --master_port {next_port()}"
    project.write("train.sh", f"export PYTHONPATH=mine\n{torchrun} train.py --output_dir out")
    assert verdict(project, "--deterministic")["verdict"] == "identical"
    seen = sorted(path.read_text() for path in project.path.glob(".repro/outputs/**/rank[01]"))
    assert seen == ["0 False ran", "0 False ran", "1 False ran", "1 False ran"]
    assert shown(project)["deterministic"]


@pytest.mark.cpu
def test_an_operation_with_no_deterministic_form_is_named(project):
    need_package("torch")
    project.write("train.py", "import torch; torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))")
    project.write("train.sh", f"{sys.executable} train.py --output_dir out")
    assert verdict(project, "--deterministic")["message"].startswith("the operation put_ has no deterministic form")


@pytest.mark.cpu
def test_an_unseeded_paddle_trainer_is_seeded(project):
    need_package("paddle")
    project.write("train.py", "import paddle; paddle.nn.Linear(4, 1)(paddle.rand([4])).backward()")
    project.write("train.sh", f"{sys.executable} train.py --output_dir out")
    assert verdict(project, "--deterministic")["verdict"] == "identical"


DRIFTS_ON_A_GPU = """
import torch, transformers as t
torch.manual_seed(0)
sizes = dict(vocab_size=512, hidden_size=256, intermediate_size=512, num_hidden_layers=2, head_dim=64)
model = t.Qwen3ForCausalLM(t.Qwen3Config(num_attention_heads=4, num_key_value_heads=4, **sizes))
model.to("cuda", torch.bfloat16)
optimizer, tokens = torch.optim.AdamW(model.parameters(), 1e-3), torch.randint(512, (4, 2048), device="cuda")
for step in range(1, 31):
    loss = model(tokens, labels=tokens).loss
    loss.backward(), optimizer.step(), optimizer.zero_grad()
    print("step", step, "loss", loss.item())
"""


@pytest.mark.cuda
def test_a_seeded_bf16_transformer_is_identical_on_a_gpu_with_the_switches(project, claim_device):
    environ = {**os.environ, **claim_device("cuda", "torch"), "REPRO_HOME": None}
    project.write("train.py", DRIFTS_ON_A_GPU), project.write("train.sh", f"{sys.executable} train.py --output_dir out")
    assert verdict(project, "--deterministic", env=environ)["verdict"] == "identical"
