"""Naming the rank that a run waits for, on real gloo ranks."""

import json
import sys

import pytest

from repro.diagnose.hangs import hang
from repro.diagnose.places import standing
from repro.record.decoding import decoded
from repro.record.stacks import Process
from repro.run.counters import Counters
from tests.support.faulty import write_faulty
from tests.support.project import assert_refused, finish, succeeded, wait_until
from tests.support.runs import shown
from tests.support.tools import need_package
from tests.support.trainers import PYTHON, ranks

STALL = ("run", "--stall-timeout", "4", "--grace", "1")


def stalled(project, *target):
    done = project.repro(*STALL, *(target or ["train.sh"]))
    assert done.returncode == 124, done.stdout + done.stderr
    found = shown(project)["diagnosis"]
    assert all(line in done.stderr for line in [found["message"], *found["evidence"]])
    return found


@pytest.mark.cpu
def test_a_rank_that_ran_one_step_more(project, next_port):
    write_faulty(project, "uneven", 3, next_port())
    found = stalled(project)
    assert (found["code"], found["rank"], found["step"]) == ("collective-mismatch", 0, 5)
    many, one = (line.split() for line in found["evidence"])
    assert many[:3] + many[4:6] == ["ranks", "1-2", "barrier", "finish_epoch", "(train.py:31)"]
    assert one[:3] + one[4:6] == ["rank", "0", "all_reduce", "train_epoch", "(train.py:27)"]
    assert "Rank 0 ran one step more than the others" in found["message"]
    assert "--stall-timeout" not in str(shown(project)["error"])


@pytest.mark.cpu
def test_a_rank_that_holds_the_interpreters_lock_in_native_code(project, next_port):
    write_faulty(project, "in C", 2, next_port())
    found = stalled(project)
    assert (found["code"], found["rank"]) == ("stalled-rank", 1)
    assert found["message"] == "Rank 1 is stuck in read_shard (train.py:6), while the others wait"
    assert "all_reduce #" in found["evidence"][0]
    succeeded(project.repro("report", "last"))
    assert "stuck in read_shard" in (project.path / "report.html").read_text()
    assert "read_shard" in succeeded(project.repro("stacks", "last")).stdout


@pytest.mark.cpu
def test_a_stuck_worker_of_a_loader(project, next_port):
    write_faulty(project, "worker", 2, next_port())
    found = stalled(project)
    assert found["rank"] == 1
    assert "waiting for a DataLoader, whose worker is stuck in read_shard (train.py:6)" in found["message"]


@pytest.mark.cpu
def test_a_run_that_prints_and_takes_no_step(project):
    write_faulty(project, "prints")
    found = stalled(project)
    assert (found["step"], found["message"]) == (2, "Rank 0 is stuck in train_epoch (train.py:22)")
    assert "no step for 4 s" in succeeded(project.repro("show", "--log", "last")).stdout


@pytest.mark.cpu
def test_a_node_that_never_joins(project, next_port):
    need_package("torch"), project.write("train.py", "")
    place = ["--nnodes=2", "--node_rank=0", "--master_addr=127.0.0.1", f"--master_port={next_port()}"]
    done = project.repro("run", "--stall-timeout=15", sys.executable, "-m", "torch.distributed.run", *place, "train.py")
    assert_refused(done, "Node 1 never joined the job", status=124)


@pytest.mark.cpu
def test_the_stacks_of_a_live_run_which_goes_on(project, next_port):
    write_faulty(project, "waits", 2, next_port())
    process = project.start_repro("run", "train.sh")
    wait_until((project.path / "waiting").exists, 120)
    lines = succeeded(project.repro("stacks", "last")).stdout.splitlines()
    as_json = json.loads(succeeded(project.repro("stacks", "--format=json")).stdout)
    project.write("go")
    assert "Cause" not in succeeded(finish(process)).stderr
    assert ["all_reduce" in lines[0], "rank 1" in lines[1], "train.py:24" in lines[1]] == [True] * 3
    assert len(as_json["lines"]) == 2 and shown(project)["diagnosis"] is None


@pytest.mark.cpu
def test_a_slow_step_gets_one_warning_and_is_not_stopped(project):
    need_package("torch")
    loop = "for step in range(8):\n  weight.sum().backward(), optimizer.step(), time.sleep(12 * (step == 5))"
    start = "import time, torch\nweight = torch.ones(1, requires_grad=True)\noptimizer = torch.optim.SGD([weight])"
    project.write("train.py", f"{start}\n{loop}")
    told = succeeded(project.repro("run", *PYTHON)).stderr
    assert told.count("step 7 has taken 10 s so far") == 1
    assert "(train.py:5)" in succeeded(project.repro("stacks", "last")).stdout
    assert shown(project)["diagnosis"] is None


def test_a_process_without_the_probe_gets_no_signal(project):
    listens = "import signal, time\nsignal.signal(signal.SIGURG, lambda *_: open('signalled', 'w'))\ntime.sleep(90)"
    project.write("other.py", listens)
    project.write("train.py", "import os, sys\nos.execv(sys.executable, [sys.executable, '-I', 'other.py'])")
    assert "stacks are not known" in stalled(project, *PYTHON)["message"]
    assert not (project.path / "signalled").exists()
    assert_refused(project.repro("stacks", "last"), "saved no stacks", status=2)


@pytest.mark.parametrize(("library", "shown_place"), [("CDLL", "train.py:6"), ("PyDLL", "holds the GIL")])
def test_asking_for_stacks_sends_no_signal(project, library, shown_place):
    source = f"""import ctypes, os, signal, threading
signal.signal(signal.SIGURG, lambda *_: open("signalled", "w"))
print(len(threading.enumerate()))
os.mkfifo("fifo")
open("waiting", "w").close()
print(ctypes.{library}(None).open(b"fifo", 0) > 0)
"""
    project.write("train.py", source)
    process = project.start_repro("run", *PYTHON)
    wait_until((project.path / "waiting").exists)
    assert shown_place in succeeded(project.repro("stacks", "last")).stdout
    project.write("fifo")
    assert succeeded(finish(process)).stdout.split() == ["1", "True"]
    assert not (project.path / "signalled").exists()


@pytest.mark.parametrize(
    ("line", "advances"),
    [
        ("eval {}/125 accuracy 0.5", True),
        ("Evaluating:  {}%|###   | 3/9", True),
        ("generated {} of 500 answers", True),
        ("{}it [00:01,  9.1it/s]", True),
        ("validation batch {}", True),
        ("2027/01/0{} 10:00:00 waiting for the data server", False),
        ("[12:00:0{}] step 40 loss 0.25, a possible loss of the connection", False),
        (" 40%|####   | 4/10 [00:0{}<00:09]", False),
    ],
)
def test_only_a_growing_count_is_progress(line, advances):
    counters, answers = Counters(), []
    for number in range(1, 4):
        counters.hear(f"{line.format(number)}\n".encode())
        answers.append(counters.has_advanced())
    assert answers[1:] == [advances] * 2


@pytest.mark.cpu
def test_an_evaluation_that_advances_is_no_stall(project):
    need_package("torch")
    project.write(
        "train.py",
        """import time, torch
weight = torch.ones(1, requires_grad=True)
weight.sum().backward()
for number in range(60):
    time.sleep(0.2)
    print(f"eval {number}/60")
""",
    )
    succeeded(project.repro("run", "--stall-timeout=10", *PYTHON))


def simulated(rank, name="barrier", number=41, step=40, line=88, **others):
    waits_in = name and {"name": name, "number": number, "group": "0", "sizes": [[4]], **others}
    if name and waits_in["group"] == "0":
        waits_in["members"] = 1024
    place = {"pid": rank + 2, "parent": 1, "is_forked": False, "rank": rank, "world": 1024, "step": step}
    frames = [["/work/train.py", line, "epoch"]]
    return decoded(Process, {**place, "last": waits_in, "waits_in": waits_in, "frames": frames})


@pytest.mark.parametrize(
    ("odd", "code", "rank", "told"),
    [
        (simulated(700, "all_reduce", step=39), "collective-mismatch", 700, "Rank 700 ran one step fewer"),
        (simulated(700, sizes=[[5]]), "collective-mismatch", 700, "with the sizes [[5]] against [[4]]"),
        (simulated(700, None, line=7), "stalled-rank", 700, "Rank 700 is stuck in epoch (train.py:7)"),
        (None, "stalled-rank", 700, "Rank 700 gave no answer"),
        (simulated(700, "all_gather", group="3"), "stalled-rank", None, "in different groups"),
        (simulated(700, "all_gather", group="3", members=1), "stalled-rank", None, "in different groups"),
        (simulated(700, "all_gather", group="3", members=2), "collective-mismatch", 700, "700 in all_gather"),
        (simulated(700, "all_gather", step=41, group="3"), "collective-mismatch", 700, "ran one step more"),
        (simulated(700, "recv"), "stalled-rank", None, "in different groups or transfers"),
        (simulated(700), "stalled-rank", None, "likely the network"),
    ],
)
def test_one_answer_for_the_nodes_of_a_large_job(odd, code, rank, told):
    processes = [odd if number == 700 else simulated(number) for number in range(1024)]
    found = hang(standing([([*filter(None, processes[at : at + 8])], "/work") for at in range(0, 1024, 8)]))
    assert (found.code, found.rank) == (code, rank)
    assert told in found.message and len(found.evidence) <= 2


ON_TWO_RANKS = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, side = dist.get_rank(), dist.new_group()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.BatchNorm1d(2)))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step, x in enumerate(torch.utils.data.DataLoader(torch.randn(40, 4), 8)):
    loss = model(x).sum()
    if (sys.argv[1], rank, step) != ("skips", 1, 4):
        loss.backward(), optimizer.step()
if (sys.argv[1], rank) == ("evaluates", 0):
    model(x)
if (sys.argv[1], rank) == ("reduces", 0):
    dist.all_reduce(x, group=side)
dist.barrier()
"""


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("skips", "Rank 1 skipped a backward pass: it made 4 for 5"),
        ("evaluates", "Rank 0 called the DDP model alone"),
        ("reduces", "The ranks wait in different collectives"),
    ],
)
def test_a_hang_is_explained_by_what_each_rank_did(project, next_port, fault, told):
    project.write("train.py", ON_TWO_RANKS)
    assert project.repro("run", "--stall-timeout=8", "--grace=1", *ranks(2, next_port()), fault).returncode == 124
    assert told in shown(project)["diagnosis"]["message"]
