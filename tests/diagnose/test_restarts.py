"""`--max-restarts`."""

import os
import signal
import subprocess

import pytest

from repro import runs
from tests.support.project import assert_refused, finish, succeeded
from tests.support.resumable import OWN_LOOP
from tests.support.runs import listed, shown
from tests.support.smoke import CHECKPOINTS, Smoke
from tests.support.tools import need_package
from tests.support.trainers import PYTHON, ranks

RESTARTS = ("run", "--max-restarts=1", "--resume-args=--init {checkpoint}")
FAULT = """    print("step", step, "loss", loss.item()) if not rank else None
    if step == 8 and rank == world - 1 and not ({once} and os.path.exists("failed")):
        open("failed", "w").close(), {fault}
    time.sleep(0.2 *"""


def failing(project, fault, once=True):
    need_package("torch")
    project.write("train.py", OWN_LOOP.replace("    time.sleep(0.2 *", FAULT.format(fault=fault, once=once)))


def weights_in(path):
    import torch

    return {name: tensor.tolist() for name, tensor in torch.load(path, weights_only=False)["model"].items()}


@pytest.mark.cpu
@pytest.mark.parametrize("fault", ["os.kill(os.getpid(), 9)", "time.sleep(900)"], ids=["kill", "stall"])
def test_the_attempts_are_one_run_with_the_unbroken_curve(project, next_port, fault):
    failing(project, fault)
    is_a_stall = "sleep" in fault
    target, last = (PYTHON, "step12.pt") if is_a_stall else ([*ranks(2, next_port()), "--batch=4"], "step12/rank0.pt")
    told = succeeded(project.repro(*RESTARTS, *["--stall-timeout=15"] * is_a_stall, *target)).stderr
    assert "restart 1, after" in told and "step6" in told
    assert (shown(project)["status"], shown(project)["diagnosis"], len(listed(project)["runs"])) == (
        "succeeded",
        None,
        1,
    )
    succeeded(project.repro("run", *target, "--output_dir=whole"))
    assert weights_in(project.path / "out" / last) == weights_in(project.path / "whole" / last)
    restarted, whole = (runs.metrics(run, home=project.path / ".repro") for run in ("last~1", "last"))
    assert (restarted["step"], restarted["value"]) == (list(range(1, 13)), whole["value"])


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("fault", "options", "told", "restarts"),
    [
        ("1 / 0", RESTARTS, "its error would come again", 0),
        ("os.kill(os.getpid(), 9)", RESTARTS, "it has had its --max-restarts", 1),
        ("os.kill(os.getpid(), 9)", RESTARTS[:2], "give --resume-args", 0),
    ],
    ids=["exception", "used-up", "unknown-trainer"],
)
def test_when_it_is_not_started_again(project, fault, options, told, restarts):
    failing(project, fault, once=False)
    done = project.repro(*options, *PYTHON)
    assert done.returncode and told in done.stderr and done.stderr.count("repro: restart") == restarts
    assert shown(project)["diagnosis"]["code"] == ("exception" if fault == "1 / 0" else "killed")


@pytest.mark.cpu
def test_a_smoke_recipe_whose_worker_is_killed_ends_with_the_unbroken_weights(project, next_port):
    smoke = Smoke(project, "zipformer", next_port)
    succeeded(smoke.run())
    last = smoke.folder / CHECKPOINTS["zipformer"]
    unbroken, steps = weights_in(last), shown(project)["last_step"]
    last.unlink()
    process = smoke.start("--max-restarts=1", stderr=subprocess.STDOUT)
    next(line for line in process.stdout if "Epoch 3, batch" in line)
    os.kill(worker_of(process.pid), signal.SIGKILL)
    assert "restart 1, after a killed process, from" in succeeded(finish(process)).stdout
    assert weights_in(last) == unbroken
    assert (shown(project)["status"], shown(project)["last_step"]) == ("succeeded", steps)


def worker_of(pid):
    import psutil

    return next(one.pid for one in psutil.Process(pid).children(recursive=True) if "-u" in one.cmdline())


def test_a_wrong_number_is_refused(project):
    assert_refused(project.repro("run", "--max-restarts=-1", "true"), "--max-restarts", status=2)


TWO_TRAININGS = """
import argparse, os, torch
from transformers import Trainer, TrainingArguments
parser = argparse.ArgumentParser()
parser.add_argument("--resume_from_checkpoint")
args = parser.parse_args()
class Model(torch.nn.Linear):
    def forward(self, x):
        print("a batch", file=open("batches", "a"), flush=True)
        if len(open("batches").readlines()) == 6:
            os.kill(os.getpid(), 9)
        return {{"loss": super().forward(x).square().mean()}}
def trainer(folder):
    settings = TrainingArguments(folder, use_cpu=True, report_to="none", max_steps=6, save_steps=4)
    return Trainer(Model(4, 1), settings, train_dataset=[{{"x": x}} for x in torch.randn(64, 4)])
{trainings}
"""


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("trainings", "batches"),
    [
        ('trainer("out").train()', 6 + 2),
        ('trainer("out").train(args.resume_from_checkpoint), trainer("next").train()', 6 + 2 + 6),
    ],
    ids=["it drops the flag", "it uses the flag, and trains another model"],
)
def test_a_script_with_a_resume_flag_goes_on_from_its_checkpoint(project, trainings, batches):
    need_package("transformers"), project.write("train.py", TWO_TRAININGS.format(trainings=trainings))
    succeeded(project.repro("run", "--max-restarts=1", *PYTHON))
    assert len((project.path / "batches").read_text().splitlines()) == batches
