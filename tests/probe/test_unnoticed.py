"""Pickle and the compilers see the same functions with the probe as without."""

import pytest

from tests.support.project import succeeded
from tests.support.runs import shown
from tests.support.tools import need_package
from tests.support.trainers import PYTHON

pytestmark = pytest.mark.cpu
TRYING = """
def attempt(name, work):
    try:
        work()
        print(name, "works")
    except Exception as error:
        print(name, type(error).__name__)

def ship(*names):
    for name in names:
        function = eval(name)
        attempt(f"pickle {name}", lambda: pickle.loads(pickle.dumps(function)))
        attempt(f"cloudpickle {name}", lambda: print(b"repro" in cloudpickle.dumps(lambda: function)))
"""
TORCH = f"""
import argparse, os, pickle, random, subprocess, sys
import cloudpickle, hydra.core.utils, numpy, pyarrow.parquet, safetensors.torch, torch
from torch import save
from transformers import HfArgumentParser
{TRYING}
ship(
    "torch.save", "save", "torch.serialization.save", "torch.autograd.backward", "torch.manual_seed", "torch.seed",
    "torch.random.manual_seed", "torch.nn.utils.clip_grad_norm_", "torch.nn.utils.clip_grad.clip_grad_norm_",
    "torch.optim.Optimizer.__init__", "torch.amp.GradScaler.step", "safetensors.torch.save_file",
    "pyarrow.parquet.read_table", "pyarrow.parquet.core.read_table", "os.execve", "os.posix_spawn", "random.seed",
    "random.Random.seed", "numpy.random.seed", "numpy.random.default_rng", "argparse.ArgumentParser.parse_args",
    "HfArgumentParser.parse_dict", "hydra.core.utils.run_job", "subprocess.Popen.__init__",
)

def scripted(x: torch.Tensor):
    torch.manual_seed(1)
    torch.save(x, "scripted.pt")
    torch.autograd.backward([x.sum()])
    return x

attempt("jit", lambda: torch.jit.script(scripted))

class Decay(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.sub_(0.1 * weight.grad)

torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
optimizer = Decay(model.parameters(), {{"lr": 0.1}})
whole = lambda function: torch.compile(function, backend="eager", fullgraph=True)

@whole
def forward(x):
    with torch.autocast("cpu", enabled=False):
        return model(x).square().sum()

@whole
def update():
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()

for step in range(3):
    forward(torch.ones(2)).backward()
    update()
print(model.weight.tolist())
"""
PADDLE = f"""
import pickle, sys, cloudpickle, paddle
{TRYING}
class Own(paddle.optimizer.SGD):
    def step(self):
        super().step()

layer = paddle.nn.Linear(2, 1)
optimizer = Own(parameters=layer.parameters())
layer(paddle.ones([2])).sum().backward()
optimizer.step()
ship("paddle.autograd.backward", "paddle.seed", "paddle.optimizer.Adam.step", "paddle.optimizer.SGD.step", "Own")
"""


def test_torch_and_the_libraries_beside_it(project):
    need_package("transformers")
    need_package("cloudpickle")
    project.write("train.py", TORCH)
    bare = succeeded(project.run(*PYTHON)).stdout
    assert "jit works" in bare
    for options in ([], ["--probe=modules", "--deterministic"]):
        assert succeeded(project.repro("run", *options, *PYTHON)).stdout == bare
        assert (shown(project)["probe"]["off"], shown(project)["last_step"]) == ([], 3)


def test_paddle(project):
    need_package("paddle")
    need_package("cloudpickle")
    project.write("train.py", PADDLE)
    bare = succeeded(project.run(*PYTHON)).stdout
    assert succeeded(project.repro("run", "--probe=full", "--deterministic", *PYTHON)).stdout == bare
    assert shown(project)["last_step"] == 1
