"""What a pass or a "No difference" claims was really so."""

import json
import sys

import pytest

from tests.support.project import succeeded
from tests.support.runs import verdict

TRAIN = (sys.executable, "train.py")
LOOP = """
import copy, glob, os, sys, torch
fault = sys.argv[1]
torch.manual_seed(0)
model, rows, step, position = torch.nn.Linear(4, 1), torch.randn(40, 8, 4), 0, 0
average, optimizer = copy.deepcopy(model), torch.optim.Adam(model.parameters(), 0.01)
parts = {"model": model, "optimizer": optimizer, **({} if fault == "average" else {"average": average})}
if names := glob.glob("step*.pt"):
    saved = torch.load(max(names, key=None if fault == "sorted as text" else lambda name: int(name[4:-3])))
    step, position = saved["step"], saved["position"]
    for name, part in parts.items():
        part.load_state_dict(saved[name])
began = position
for step in range(step + 1, 17):
    optimizer.zero_grad(), model(rows[position]).square().mean().backward(), optimizer.step()
    position += 1
    average.weight.data.lerp_(model.weight.data, 0.1)
    if step % 4 == 0:
        counts = {"step": step, "position": position - began * (fault == "stale position")}
        torch.save({**counts, **{name: part.state_dict() for name, part in parts.items()}}, f"step{step}.pt")
        print("step", step, "val_loss", average(rows[-1]).square().mean().item())
"""
SKIPS_A_STEP = """
import os, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(1, 9):
    optimizer.zero_grad(), model(torch.ones(4) + (step > 5) * os.getpid()).sum().backward()
    try:
        optimizer.step(lambda: 1 / (step - 3))
    except ZeroDivisionError:
        pass
"""


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("fault", "options", "told"),
    [
        ("average", (), "which no optimizer updates"),
        ("sorted as text", ("--resume-at=12",), "goes on from step 8, and not from its newest checkpoint"),
        ("stale position", (), "after a second resume"),
    ],
)
def test_a_resume_is_tested_as_the_user_would_resume(project, fault, options, told):
    project.write("train.py", LOOP)
    found = verdict(project, "--resume", *options, *TRAIN, fault)
    assert found["status"] == 1 and told in found["message"]


@pytest.mark.cpu
def test_an_exception_inside_a_step_does_not_end_the_count(project):
    project.write("train.py", SKIPS_A_STEP)
    assert verdict(project, "--deterministic", *TRAIN)["verdict"] == "differs"


def test_each_training_of_a_sweep_has_the_code_that_it_ran_with(project):
    project.write("model.py", "WIDTH = 0\n")
    project.write("train.py", "import model\nfor step in 1, 2: print('step', step, 'loss', 1 / step)")
    project.write("sweep.sh", f'for n in 1 22; do echo "WIDTH = $n" > model.py; {sys.executable} -B train.py; done')
    succeeded(project.repro("run", "sweep.sh"))
    assert "+WIDTH = 22" in project.repro("diff", "last:1", "last:2").stdout
    succeeded(project.repro("restore", "last:2", project.home / "then"))
    assert (project.home / "then/model.py").read_text() == "WIDTH = 22\n"


def test_packages_are_read_inside_the_trainers_interpreter(project):
    project.program("uv", f"import os, sys; os.execv({sys.executable!r}, [{sys.executable!r}, *sys.argv[3:]])")
    project.write("train.py", "print('step 1 loss 1')")
    for version in ("1.0", "2.0"):
        site = project.write(f"../{version}/tiny-{version}.dist-info/METADATA", f"Name: tiny\nVersion: {version}\n")
        succeeded(project.repro("run", "uv", "run", "python", "train.py", env={"PYTHONPATH": site.parents[1]}))
    found = json.loads(project.repro("diff", "--format=json", "last~1", "last").stdout)
    assert "tiny" in [one["name"] for one in found["differences"]]


@pytest.mark.parametrize(("name", "is_shown"), [("MODEL_REVISION", True), ("HF_TOKEN", False)])
def test_two_values_differ_whether_or_not_they_are_masked(project, name, is_shown):
    values = ["3f786850e387550fdab836ed7e6dc881de23001b", "89e6c98d92887913cadf06b2adb97f26cde4849b"]
    project.write("train.py")
    for number, value in enumerate(values):
        project.write(f"{number}.sh", f"export {name}={value}\npython train.py --model /hub/${name}")
    done = project.repro("diff", "0.sh", "1.sh")
    assert (done.returncode, values[1] in done.stdout + done.stderr) == (1, is_shown)
