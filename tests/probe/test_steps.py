"""A step is one update of the weights, however many calls of an optimizer it takes."""

import pytest

from repro.record.steps import Kind
from repro.record.store import Store
from repro.record.streams import main_stream, steps_in
from tests.support.project import ROOT, succeeded
from tests.support.runs import verdict
from tests.support.tools import need_package
from tests.support.trainers import PYTHON, ranks

pytestmark = pytest.mark.cpu
START = """
import os, sys, time, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
weights, data = list(model.parameters()), torch.randn(40, 8, 4)
"""
LOOP = """
for step, x in enumerate(data, 1):
    train(x)
    print(f"step {step} loss {1 / step}", flush=True)
"""
NAMES = ["0.weight", "0.bias", "1.weight", "1.bias"]
FORMS = {
    "two-optimizers": """
optimizers = [torch.optim.Adam(layer.parameters()) for layer in model]
def train(x):
    model(x).sum().backward()
    [(one.step(), one.zero_grad()) for one in optimizers]
""",
    "a-call-for-each-group": """
optimizer = torch.optim.Adam([{"params": layer.parameters()} for layer in model])
def train(x, groups=optimizer.param_groups):
    model(x).sum().backward()
    for group in groups:
        optimizer.param_groups = [group]
        optimizer.step()
""",
    "in-the-backward-pass": """
own = {one: torch.optim.Adam([one]) for one in weights}
for one in weights:
    one.register_post_accumulate_grad_hook(lambda weight: own[weight].step() or own[weight].zero_grad())
def train(x):
    model(x).sum().backward()
""",
    "unseen-backward-pass-and-a-warm-up": """
optimizer = torch.optim.Adam(weights, 0.0)
def train(x):
    loss = model(x).sum()
    torch.autograd.Variable._execution_engine.run_backward((loss,), (torch.ones(()),), False, False, (), True, True)
    optimizer.step()
    optimizer.param_groups[0]["lr"] += 0.01
""",
    "after-a-step-that-makes-the-state": """
optimizer = torch.optim.Adam(weights)
for one in weights:
    one.grad = torch.zeros_like(one)
optimizer.step()
def train(x):
    model(x).sum().backward()
    optimizer.step()
""",
    "skipped-by-a-scaler": """
optimizer, scaler = torch.optim.Adam(weights), torch.amp.GradScaler("cpu", 2.0**126)
def train(x):
    scaler.scale(model(x).sum() * 9).backward()
    scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
""",
}
SCALED = """
optimizer = torch.optim.AdamW(weights, 0.01, fused="fused" in sys.argv)
scaler, done = torch.amp.GradScaler("cpu", 2.0**20), 0
if "--resume" in sys.argv:
    saved = torch.load(sys.argv[-1])
    model.load_state_dict(saved["model"]), optimizer.load_state_dict(saved["optimizer"])
    done = saved["step"]
for step in range(done + 1, 19):
    with torch.autocast("cpu", torch.float16):
        loss = model(data[step]).float().square().mean()
    optimizer.zero_grad(), scaler.scale(loss).backward(), scaler.step(optimizer), scaler.update()
    if step % 8 == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, f"s{step}.pt")
"""


@pytest.fixture(autouse=True)
def torch():
    need_package("torch")


def recorded_steps(project):
    record = Store(project.path, {}).find("last").first
    assert not record.probe.off
    return list(steps_in(record, main_stream(record)))


@pytest.mark.parametrize("form", FORMS)
def test_the_count_is_the_trainers_and_a_step_has_every_weight(project, form):
    project.write("train.py", START + FORMS[form] + LOOP)
    assert succeeded(project.repro("run", "--probe=full", "--steps=3", *PYTHON)).stdout.count("step") == 3
    steps = recorded_steps(project)
    assert [step.number for step in steps] == [1, 2, 3]
    for kind in (Kind.GRADIENT, Kind.PARAMETER, Kind.OPTIMIZER):
        assert [sorted(step.fingerprints(kind).by_name()) for step in steps] == [sorted(NAMES)] * 3


def test_the_two_updates_of_a_gan_are_two_steps(project):
    train = "def train(x):\n    [(model(x).sum().backward(), one.step()) for one in optimizers]"
    project.write("train.py", START + FORMS["two-optimizers"] + train + LOOP)
    assert succeeded(project.repro("run", "--steps=4", *PYTHON)).stdout.count("step") == 2


def test_the_log_counts_the_steps_that_run_no_hook(project):
    train = "def train(x, real=train):\n    real(x) if step < 3 else time.sleep(0.2)"
    project.write("train.py", START + FORMS["two-optimizers"] + train + LOOP)
    assert 5 <= succeeded(project.repro("run", "--steps=5", *PYTHON)).stdout.count("step") < 20


def test_a_logged_micro_batch_is_no_step(project):
    train = "def train(x):\n    time.sleep(0.1), model(x).sum().backward(), step % 15 or optimizers[0].step()"
    project.write("train.py", START + FORMS["two-optimizers"] + train + LOOP)
    assert succeeded(project.repro("run", "--steps=2", *PYTHON)).stdout.count("step") == 30


def test_steps_that_both_scalers_skip_are_made_up_for(project):
    project.write("train.py", START + SCALED)
    found = verdict(project, "--versus", "python train.py", *PYTHON, "fused")
    assert (found["verdict"], found["steps"]) == ("close", 5) and "skips" in found["message"]


def test_a_scaler_that_was_not_restored_is_named(project):
    project.write("train.py", START + SCALED)
    found = verdict(project, "--resume", "--resume-args", "--resume {checkpoint}", *PYTHON)
    assert (found["cause"], len(found["causes"])) == ("scaler-not-restored", 1)


def test_a_large_buffer_counts_unless_no_checkpoint_has_it(project):
    buffers = "for name in ('queue', 'mask'): model[0].register_buffer(name, torch.zeros(40000), name == 'queue')"
    project.write("train.py", START + buffers + FORMS["skipped-by-a-scaler"] + LOOP)
    succeeded(project.repro("run", "--probe=full", "--steps=1", *PYTHON))
    assert list(recorded_steps(project)[0].fingerprints(Kind.BUFFER).by_name()) == ["0.queue"]


def test_batches_and_losses_are_seen_with_the_habits_of_torch_npu(project):
    source = """
import torch_npu.npu.amp
model.to("npu")
optimizer, scaler = torch.optim.SGD(model.parameters(), 0.01), torch_npu.npu.amp.GradScaler(init_scale=1024)
for x in torch.utils.data.DataLoader(data[:3, 0]):
    loss = model(x.to("npu")).square().mean()
    scaler.scale(loss).backward(), scaler.step(optimizer), scaler.update()
    print("loss", loss.item())
"""
    project.write("train.py", START + source)
    project.env |= {"PYTHONPATH": ROOT / "tests/support/npu_stand_in", "STAND_IN_SUMS_AS_FLOATS": "1"}
    done = succeeded(project.repro("run", "--probe=full", *PYTHON))
    losses = [[float(line.split()[1])] for line in done.stdout.splitlines() if line.startswith("loss")]
    steps = recorded_steps(project)
    assert [step.losses for step in steps] == losses and len({step.batches[0] for step in steps}) == 3
    del project.env["STAND_IN_SUMS_AS_FLOATS"]
    succeeded(project.repro("run", "--probe=full", *PYTHON))
    assert [step.fingerprints(Kind.PARAMETER) for step in recorded_steps(project)] == [
        step.fingerprints(Kind.PARAMETER) for step in steps
    ]


@pytest.mark.parametrize("clip", ["clip_grads_with_norm_(weights, 0.1, norm)", "clip_grad_value_(weights, 1e-5)"])
def test_a_wrong_factor_shows_through_any_clipping(project, clip):
    train = f"""
optimizer = torch.optim.Adam(weights)
def train(x):
    optimizer.zero_grad(), getattr(model(x).square(), sys.argv[1])().backward()
    norm = torch.nn.utils.get_total_norm([one.grad for one in weights])
    torch.nn.utils.{clip}, optimizer.step()
"""
    project.write("train.py", START + train + LOOP)
    assert verdict(project, "--versus", "python train.py sum", *PYTHON, "mean")["verdict"] == "differs"


def test_a_compiled_model_may_return_what_the_loss_does_not_use(project):
    train = """
optimizer = torch.optim.SGD(weights, 0.1)
model.register_forward_hook(lambda module, x, y: (y, y.square().mean()))
model = torch.compile(model, backend="aot_eager") if sys.argv[1:] else model
def train(x):
    optimizer.zero_grad(), model(x)[1].backward(), optimizer.step()
"""
    project.write("train.py", START + train + LOOP)
    assert verdict(project, "--versus", "python train.py", *PYTHON, "compiled")["status"] == 0


def test_each_ranks_flat_shard_is_compared(project, next_port):
    train = """
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
shard = torch.zeros(9, requires_grad=True)
optimizer = torch.optim.SGD([shard], 0.1)
def train(x):
    model(x).sum().backward()
    shard.grad = torch.full([9], 1 + rank * float(sys.argv[1]))
    optimizer.step()
"""
    project.write("train.py", START + train + LOOP)
    other = " ".join(map(str, [*ranks(2, next_port()), 3]))
    found = verdict(project, "--versus", other, *ranks(2, next_port()), "2")
    assert (found["verdict"], found["first_difference"]["name"]) == ("differs", "parameter 0 of rank 1")


def test_tensor_and_sequence_parallelism_train_as_one_process_does(project, next_port):
    train = """
from torch.distributed.tensor import Replicate, Shard, parallel
model = torch.nn.Sequential(torch.nn.Embedding(8, 4), torch.nn.RMSNorm(4), torch.nn.Linear(4, 6), torch.nn.Linear(6, 2))
if "RANK" in os.environ:
    plan = {
        "0": parallel.RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "1": parallel.SequenceParallel(),
        "2": parallel.ColwiseParallel(input_layouts=Shard(1)),
        "3": parallel.RowwiseParallel(),
    }
    parallel.parallelize_module(model, torch.distributed.init_device_mesh("cpu", (2,)), plan)
optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
def train(x):
    optimizer.zero_grad(), model(x.abs().long()).square().mean().backward(), optimizer.step()
"""
    project.write("train.py", START + train + LOOP)
    assert verdict(project, "--versus", "python train.py", *ranks(2, next_port()))["verdict"] == "close"
