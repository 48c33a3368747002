"""The probe changes no result on any stack, and sees each step."""

import json
import re
import sys

import pytest

from repro.analysis.merged_ranks import whole_steps
from repro.record.steps import Kind
from repro.record.store import Store
from repro.record.streams import ranks_of
from tests.support import trainers
from tests.support.project import succeeded
from tests.support.runs import shown, stored
from tests.support.tools import need_package
from tests.support.trainers import LOOP, PYTHON, ranks

pytestmark = pytest.mark.cpu
# Each with its package, its number of ranks, and the losses in a step.
STACKS = {
    "plain": (LOOP, "torch", 1, 1),
    "scaler": (LOOP, "torch", 1, 1),
    "compile": (LOOP, "torch", 1, 1),
    "ddp": (LOOP, "torch", 2, 1),
    "fsdp": (LOOP, "torch", 2, 1),
    "zero": (LOOP, "torch", 2, 1),
    "transformers": (trainers.TRANSFORMERS, "transformers", 1, 2),
    "lightning": (trainers.LIGHTNING, "lightning", 1, 1),
    "paddle": (trainers.PADDLE, "paddle", 1, 1),
}
# Whether a parameter is a shard, and the lowest rank that has a copy.
LAYOUTS = {"ddp": (False, 0), "zero": (False, 0), "fsdp": (True, None)}


def weights(done):
    return sorted(re.findall(r"weights \w+", succeeded(done).stdout))


def steps_of(project):
    return list(ranks_of(Store(project.path, {}).find("last"))[0].steps())


@pytest.mark.parametrize("stack", STACKS)
def test_the_weights_are_the_same_with_the_probe(project, next_port, stack):
    source, package, count, losses = STACKS[stack]
    need_package(package), project.write("train.py", source)
    command = [*(ranks(count, next_port()) if count > 1 else PYTHON), "--stack", stack]
    bare = weights(project.run(*command))
    assert len(bare) == count and weights(project.repro("run", "--probe", "modules", *command)) == bare
    probe, steps = shown(project)["probe"], steps_of(project)
    assert (probe["off"], [stream["steps"] for stream in probe["streams"]]) == ([], [4] * count)
    names = set(steps[0].fingerprints(Kind.PARAMETER).by_name())
    assert {name.removeprefix("net.") for name in names} >= {"embed.weight", "head.bias"}
    assert all(len(step.losses) == losses and 0 < sum(step.losses) < 100 and step.rates for step in steps)
    for kind in (Kind.GRADIENT, Kind.PARAMETER, Kind.OPTIMIZER):
        assert len({step.fingerprints(kind).text for step in steps}) == 4
    assert steps[0].batches and steps[0].fingerprints(Kind.INITIAL) != steps[0].fingerprints(Kind.PARAMETER)
    assert [step.first.passes for step in steps] == [losses] * 4 and steps[0].first.data_wait > 0
    assert {(one.is_shard, one.replica_of) for one in steps[0].models[0].parameters} == {
        LAYOUTS.get(stack, (False, None))
    }
    # Each rank's shards add up to whole tensors.
    wholes = list(whole_steps(Store(project.path, {}).find("last")))
    assert [set(whole.tensors) for whole in wholes] == [names] * 4
    assert all(set(tensor.parts) >= {"gradient", "before", "after"} for tensor in wholes[0].tensors.values())
    assert stack == "compile" or {name.removeprefix("net.") for name in wholes[0].modules("gradient")} >= {"embed"}


@pytest.mark.parametrize("device", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("cuda", "npu")])
def test_on_a_device(project, claim_device, device):
    project.env |= claim_device(device)
    project.write("train.py", LOOP)
    command = [*PYTHON, "--device", device]
    probed = weights(project.repro("run", "--probe", "full", "--deterministic", *command))
    assert steps_of(project)[-1].states[0].device_memory > 0
    assert probed == weights(project.repro("run", "--probe", "off", "--deterministic", *command))
    found = json.loads(project.repro("verify", "--format=json", "--deterministic", *command).stdout)
    assert (found["verdict"], found["evidence"]) == ("identical", "probe")


@pytest.mark.cuda
def test_the_light_probe_never_waits_for_a_gpu(project, claim_device):
    project.env |= claim_device("cuda")
    source = "import torch\nw = torch.zeros(9, device='cuda', requires_grad=True)\no = torch.optim.SGD([w], 0.1)\n"
    project.write("train.py", f"{source}torch.cuda.set_sync_debug_mode('error')\nw.sum().backward(), o.step()")
    succeeded(project.repro("run", *PYTHON))
    assert (shown(project)["probe"]["off"], shown(project)["last_step"]) == ([], 1)


def test_a_failure_of_the_probe_ends_nothing_and_is_recorded(project):
    need_package("torch")
    project.write("train.py", f"import torch\ntorch.cat = None\n{LOOP}")
    assert weights(project.repro("run", "--probe", "full", *PYTHON))
    assert "switched itself off: TypeError" in project.repro("show").stdout


def test_a_stream_past_its_limits_is_shortened_and_then_ends(project):
    need_package("torch")
    limits = "from _repro_probe import step_writer as w\nw.DETAIL_LIMIT_BYTES, w.LIMIT_BYTES = 1200, 2500\n"
    project.write("train.py", limits + LOOP)
    succeeded(project.repro("run", "--probe", "full", *PYTHON, "--steps", "12"))
    assert [step.fingerprints(Kind.GRADIENT).are_combined for step in steps_of(project)[:2]] == [False, True]
    assert "its stream reached" in shown(project)["probe"]["off"][0]


def test_the_users_own_sitecustomize_runs_and_the_plan_shows_no_probe(project):
    (
        project.write("mine/sitecustomize.py", "MARK = 'mine'"),
        project.write("train.py", "import sitecustomize as s; print(s.MARK)"),
    )
    assert succeeded(project.repro("run", *PYTHON, env={"PYTHONPATH": "mine"})).stdout == "mine\n"
    assert shown(project)["probe"]["level"] == "light"
    assert not re.search("REPRO_PROBE|probe/site", stored(project, "plan.json").read_text())
    succeeded(project.repro("run", sys.executable, "-I", "-c", "pass"))
    assert "loaded by no Python" in project.repro("show").stdout


@pytest.mark.parametrize(
    "start",
    [
        "os.system(' '.join(argv))",
        "subprocess.run(argv, env=os.environ.copy())",
        "subprocess.run(argv, close_fds=False)",
        "os.environ['PYTHONPATH'] = 'other'; subprocess.run(argv)",
        "os.execvpe(argv[0], argv, {})",
    ],
)
def test_it_reaches_a_child_and_stays_out_of_the_environment(project, start):
    showing = (
        "import os, subprocess, sys\nprint('PROBE' in str(os.environ), 'probe/site' in str(os.environ), flush=True)\n"
    )
    (
        project.write("train.py", f"{showing}argv = [sys.executable, 'child.py']\n{start}"),
        project.write("child.py", showing),
    )
    assert succeeded(project.repro("run", *PYTHON)).stdout.split() == ["False"] * 4
    assert list(shown(project)["observed"]) == ["child.py"]


VARIETY = """
import multiprocessing, os, random, numpy as np, torch
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, _): return draw()
def draw():
    own = np.random.default_rng().integers(2**40), random.Random().randrange(2**40)
    return *own, random.randrange(2**40), int(torch.randint(2**40, ()))
def child():
    os.write(1, (" ".join(map(str, [*draw(), np.random.randint(2**40)])) + " ").encode())
if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(Rows(), num_workers=2)
    print(*(int(x) for _ in range(2) for row in loader for x in row), flush=True)
    children = [multiprocessing.get_context("spawn").Process(target=child) for _ in range(2)]
    [one.start() for one in children], [one.join() for one in children]
"""


def test_deterministic_workers_epochs_and_ranks_draw_their_own_numbers(project):
    need_package("torch"), project.write("train.py", VARIETY)
    first, second = (succeeded(project.repro("run", "--deterministic", *PYTHON)).stdout.split() for _ in range(2))
    assert sorted(first) == sorted(second) and len(set(first)) == 2 * 2 * 4 + 2 * 5


def test_deterministic_seeds_a_rank_as_stored_golden_curves_expect(project):
    source = (
        "import random, numpy as np\n{}\nprint(random.random(), np.random.rand(), np.random.default_rng({}).random())"
    )
    (
        project.write("train.py", source.format("", "")),
        project.write("by_hand.py", source.format("random.seed(3), np.random.seed(3)", "[3, 0]")),
    )
    for rank in ("RANK", "LOCAL_RANK"):
        done = succeeded(project.repro("run", "--deterministic", *PYTHON, env={rank: 3}))
        assert done.stdout == project.run(sys.executable, "by_hand.py").stdout


# It signals when the probe first asks for its text.
SIGNALLED = """
import os, signal, sys
def preempted(*_):
    raise RuntimeError("preempted")
signal.signal(signal.SIGUSR1, preempted)
class Signalling(Exception):
    has_signalled = False
    def __fspath__(self):
        if not self.has_signalled:
            self.has_signalled = True
            signal.raise_signal(signal.SIGUSR1)
        return "weights.pt"
"""


def test_what_the_trainers_signal_handler_raises_inside_the_probe_reaches_the_trainer(project):
    project.write("train.py", f"{SIGNALLED}sys.audit('open', Signalling(), 'r', 0)")
    assert "RuntimeError: preempted" in project.repro("run", *PYTHON).stderr
    assert (shown(project)["status"], shown(project)["probe"]["off"]) == ("failed", [])


def test_an_error_is_noted_though_a_signal_handler_raises_meanwhile(project):
    project.write("train.py", f"{SIGNALLED}Signalling.__notes__ = property(lambda e: [os.fspath(e)])\nraise Signalling")
    assert "Traceback" in project.repro("run", *PYTHON).stderr
    assert [error["message"].split()[0] for error in shown(project)["probe"]["errors"]] == ["Signalling"]


def test_an_error_is_printed_though_a_signal_is_waiting_as_it_ends_the_trainer(project):
    source = """
import ctypes, functools, os, signal
def handler(*_):
    raise RuntimeError("a worker has died")
signal.signal(signal.SIGUSR1, handler)
class Late:
    __del__ = staticmethod(functools.partial(ctypes.CDLL(None).kill, os.getpid(), int(signal.SIGUSR1)))
[Late(), 1 / 0]
"""
    project.write("train.py", source)
    assert "Traceback" in project.repro("run", *PYTHON).stderr
    assert [error["message"] for error in shown(project)["probe"]["errors"]] == ["ZeroDivisionError: division by zero"]
