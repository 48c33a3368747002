"""Real DeepSpeed, on one and two ranks."""

import shlex

import pytest

from repro.analysis.tolerance import compare_values
from repro.analysis.wording import message_of
from repro.record.steps import Kind
from repro.record.store import Store
from repro.record.streams import main_stream, steps_in
from tests.support.project import succeeded
from tests.support.runs import verdict
from tests.support.tools import upstream
from tests.support.trainers import PYTHON, ranks

pytestmark = pytest.mark.cpu
BF16 = '{"top": {"bf16": {"enabled": true}}}'
TRAINER = """
import argparse, json, os, sys, torch
parser = argparse.ArgumentParser()
numbers = {"--stage": -1, "--accumulate": 1, "--eps": 1e-8, "--forgets": 0}
for flag, default in {**numbers, "--init": "", "--config": "{}"}.items():
    parser.add_argument(flag, type=type(default), default=default)
args = parser.parse_args()
rank, world = (int(os.environ.get(name, default)) for name, default in (("RANK", 0), ("WORLD_SIZE", 1)))
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 15), torch.nn.Tanh(), torch.nn.Linear(15, 3))
data, weights, done = torch.randn(9, 8, 8), list(model.parameters()), 0
optimizer = torch.optim.AdamW([{"params": weights[0::2]}, {"params": weights[1::2]}], 0.05, eps=args.eps)
if args.stage >= 0:
    import deepspeed
    # It would be compiled at the first start.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    deepspeed.init_distributed("gloo")
    zero = {"stage": args.stage, "reduce_bucket_size": 10000, "sub_group_size": 40}
    config = {"train_batch_size": 8, "gradient_accumulation_steps": args.accumulate, "gradient_clipping": 0.1}
    zero, config = zero | json.loads(args.config).get("zero", {}), config | json.loads(args.config).get("top", {})
    model, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config={**config, "zero_optimization": zero})
if args.init:
    model.load_checkpoint(*os.path.split(args.init), load_optimizer_states=not args.forgets)
    done = model.global_steps
for step, batch in enumerate(data[done:], done + 1):
    for x in batch.chunk(world)[rank].chunk(args.accumulate):
        loss = (model(x.to(weights[0].dtype)).float() - x[:, :3]).square().mean()
        if args.stage >= 0:
            model.backward(loss), model.step()
        else:
            loss.backward(), torch.nn.utils.clip_grad_norm_(weights, 0.1), optimizer.step(), optimizer.zero_grad()
    if rank == 0:
        print("step", step, "loss", loss.item(), flush=True)
    if args.stage >= 0 and step % 5 == 0:
        model.save_checkpoint("out")
"""


@pytest.fixture(autouse=True)
def deepspeed(project, next_port):
    place = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": next_port()}
    project.env |= {"PYTHONPATH": upstream("deepspeed"), "DS_ACCELERATOR": "cpu"}
    project.env |= {name: str(value) for name, value in place.items()}
    project.write("train.py", TRAINER)


def recorded(project, *command):
    assert succeeded(project.repro("run", "--probe=modules", "--steps=4", *command)).stdout.count(" loss ") == 4
    return Store(project.path, {}).find("last")


@pytest.mark.parametrize(
    ("count", "flags"),
    [(1, "--stage 1 --accumulate 2"), (1, f"--stage 0 --config '{BF16}'"), (2, "--stage 2"), (2, "--stage 3")],
    ids=["zero1", "bf16", "zero2", "zero3"],
)
def test_it_trains_as_plain_torch_does_under_the_models_own_names(project, next_port, count, flags):
    run = recorded(project, *(ranks(count, next_port()) if count > 1 else PYTHON), *shlex.split(flags))
    steps = list(steps_in(run.first, main_stream(run.first)))
    assert (len(steps), list(steps[0].fingerprints(Kind.PARAMETER).by_name())) == (
        4,
        ["0.weight", "0.bias", "2.weight", "2.bias"],
    )
    assert [
        len({step.fingerprints(kind).text for step in steps})
        for kind in (Kind.GRADIENT, Kind.PARAMETER, Kind.OPTIMIZER)
    ] == [4] * 3
    found = compare_values(run, recorded(project, *PYTHON))
    assert (found.outcome, found.steps) == ("close", 4), message_of(found)
    if "--accumulate" in flags:
        assert compare_values(run, recorded(project, *PYTHON, "--eps=1")).outcome == "differs"


def test_a_resume_without_the_optimizers_state_is_named(project):
    found = verdict(project, "--resume", "--resume-args", "--init {checkpoint}", *PYTHON, "--stage=2", "--forgets=1")
    assert (found["cause"], found["resume"]["step"]) == ("optimizer-not-restored", 5)
