"""The cause of a crash, and the first value that is not finite."""

import json
import re

import pytest

from tests.support.faulty import write_faulty
from tests.support.project import assert_refused, succeeded
from tests.support.runs import listed, shown, stored, train, training_project
from tests.support.tools import need_package
from tests.support.trainers import PYTHON, ranks

BUS_ERROR = """
import mmap, resource, tempfile
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
file = tempfile.TemporaryFile()
file.truncate(1 << 20)
view = mmap.mmap(file.fileno(), 1 << 20)
file.truncate(0)
view[9000] = 1
"""
OVERFLOWS = """
import sys, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 1))
optimizer, scaler = torch.optim.SGD(model.parameters(), 0.01), torch.amp.GradScaler("cpu", enabled="scaler" in sys.argv)
for step in range(1, 100_000 if "long" in sys.argv else 7):
    scaler.scale(model(torch.ones(2)).sum()).backward()
    if step == 3:
        model[1].bias.grad.fill_(float("inf"))
    scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
"""


def crashed(project, source, *target):
    project.write("train.py", source)
    done = project.repro("run", *(target or PYTHON))
    found = shown(project)["diagnosis"]
    assert done.returncode and found["message"] in done.stderr, done.stderr
    return found


@pytest.mark.cpu
def test_the_rank_that_failed_first_gets_its_traceback_and_no_guess(project, next_port):
    write_faulty(project, "raises", 2, next_port())
    assert project.repro("run", "train.sh").returncode == 1
    found = shown(project)["diagnosis"]
    assert (found["code"], found["rank"], found["fix"]) == ("exception", 1, None)
    assert found["message"] == "Rank 1 failed first: KeyError: 'label'"
    assert any("in train_epoch" in line for line in found["evidence"])


@pytest.mark.cpu
def test_a_rank_that_is_killed_is_not_said_to_lack_memory_without_evidence(project, next_port):
    need_package("torch")
    source = "import os, time\ntime.sleep(2)\nos.environ['RANK'] == '1' and os.kill(os.getpid(), 9)\ntime.sleep(90)"
    found = crashed(project, source, *ranks(2, next_port()))
    assert (found["code"], found["rank"]) == ("killed", 1) and "Likely cause" in found["message"]
    assert "rank 1 and its workers held up to" in found["evidence"][0]

    path = stored(project, "resources.json")
    counted = {"oom_kills": {"in_the_cgroup": 1, "on_the_host": 1}, "memory_limit": 2 << 30}
    path.write_text(json.dumps(json.loads(path.read_text()) | counted))
    found = shown(project)["diagnosis"]
    assert found["code"] == "host-memory" and "Likely" not in found["message"]
    assert "the cgroup's limit is 2.0 GiB" in found["evidence"]

    path.write_text('{"memory": 1}')
    assert_refused(project.repro("show", "last"), "resources.json has the wrong shape", status=2)


@pytest.mark.parametrize(
    ("source", "code", "told"),
    [
        (BUS_ERROR, "shared-memory", "SIGBUS. Likely cause: /dev/shm is too small"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "disk-full", "Cause: the disk is full"),
        ("bytearray(1 << 60)", "host-memory", "Cause: the host's memory ran out"),
        (
            "import socket\na, b = socket.socket(), socket.socket()\n"
            "a.bind(('127.0.0.1', 0)), a.listen(), b.bind(a.getsockname())",
            "exception",
            "Cause: the port is taken",
        ),
        ("import pickle\npickle.loads(pickle.dumps(b'x' * 99)[:50])", "exception", "Likely cause: a checkpoint is cut"),
        ("import ctypes\nctypes.CDLL('libhccl.so')", "import-error", "Likely cause: CANN's environment is not set"),
        ("import os\nos.kill(os.getpid(), 15)", "killed", "was killed by SIGTERM"),
        *(
            (f"raise RuntimeError({error!r})", code, told)
            for error, code, told in [
                ("CUDA out of memory. Tried to allocate 2.00 GiB", "device-memory", "Cause: the device's memory"),
                ("NPU out of memory. Tried to allocate 2.00 GiB", "device-memory", "Cause: the device's memory"),
                ("[Errno 122] Disk quota exceeded", "disk-full", "its quota"),
                ("The NVIDIA driver on your system is too old (found version 11040)", "exception", "Cause: the NVIDIA"),
                ("ncclInternalError\nLast error:\nBootstrap : no socket interface found", "exception", "interface"),
                ("HCCL error\nEI0006: Getting socket times out.", "exception", "did not all connect in time"),
                ("Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)", "exception", "a collective timed"),
            ]
        ),
    ],
    ids=lambda value: value if len(value) < 15 else "",
)
def test_a_known_cause(project, source, code, told):
    found = crashed(project, source)
    assert found["code"] == code and told in found["message"]


@pytest.mark.cpu
def test_a_full_disk_that_torchs_message_does_not_name(project):
    need_package("torch"), (project.path / "last.pt").symlink_to("/dev/full")
    found = crashed(project, "import torch\ntorch.save(torch.ones(300_000), 'last.pt')")
    assert found["code"] == "disk-full" and "Likely" not in found["message"]
    assert "last.pt has 0 MiB free" in found["evidence"][0]


@pytest.mark.cpu
def test_a_loaders_worker_that_ends_without_a_word(project):
    need_package("torch")
    rows = "class Rows:\n  __len__, __getitem__ = lambda _: 9, lambda _, at: os._exit(3) if at == 5 else at\n"
    found = crashed(project, f"import os, torch\n{rows}list(torch.utils.data.DataLoader(Rows(), num_workers=1))")
    assert "Likely cause: a DataLoader worker crashed or was killed" in found["message"]
    context = "\n".join(shown(project)["error"]["context"])
    assert "/dataloader.py" in context and "/probe/" not in context


@pytest.mark.cpu
def test_an_empty_checkpoint(project):
    need_package("torch")
    found = crashed(project, "import torch\nopen('last.pt', 'w').close()\ntorch.load('last.pt')")
    assert "Likely cause: a checkpoint is cut short" in found["message"]


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))\n[open(__file__) for _ in range(99)]", ". Cause: "),
        ("raise RuntimeError('received 0 items of ancdata')", "Likely cause: "),
    ],
)
def test_too_many_open_files(project, source, told):
    assert f"{told}the process has too many open files" in crashed(project, f"import resource\n{source}")["message"]


def test_an_earlier_warning_is_not_taken_for_the_cause(project):
    found = crashed(project, "print('CUDA out of memory; trying a smaller batch')\nraise ValueError('no such split')")
    assert (found["code"], found["message"]) == ("exception", "The run failed: ValueError: no such split")


def test_a_package_of_the_project_that_is_not_on_the_path(project):
    project.write("toolkit/__init__.py"), project.write("egs/train.py", "import toolkit")
    found = crashed(project, "", PYTHON[0], "egs/train.py")
    assert found["code"] == "import-error" and f"export PYTHONPATH={project.path}:" in found["fix"]
    assert crashed(project, "import nowhere")["fix"] is None


def test_a_healthy_run_has_no_diagnosis(project):
    training_project(project).write("train.sh", f"echo 'MemoryError: caught'\n{PYTHON[0]} train.py")
    train(project)
    assert shown(project)["diagnosis"] is None and listed(project)["runs"][0]["nan_step"] is None


def test_the_first_logged_loss_that_is_not_finite(project):
    source = "import sys, time\nfor n in range(1, 6):\n  print('step', n, 'loss', 'nan' if n > 2 else 1)\n"
    project.write("train.py", f"{source}time.sleep(float(sys.argv[1]))")
    assert "not finite at step 3" in succeeded(project.repro("run", *PYTHON, 0)).stderr
    assert (shown(project)["diagnosis"]["code"], listed(project)["runs"][0]["nan_step"]) == ("nan", 3)
    assert "NaN at step 3" in succeeded(project.repro("runs")).stdout
    for seconds in (0, 900):
        assert_refused(project.repro("run", "--stop-on-nan", *PYTHON, seconds), "not finite at step 3")
        assert (shown(project)["status"], shown(project)["diagnosis"]["step"]) == ("failed", 3)


@pytest.mark.cpu
def test_the_first_tensor_that_is_not_finite(project):
    need_package("torch"), project.write("train.py", OVERFLOWS)
    succeeded(project.repro("run", "--probe=full", *PYTHON))
    found = shown(project)["diagnosis"]
    assert (found["code"], found["step"], found["rank"]) == ("nan", 3, 0)
    assert "the gradient of 1.bias" in found["message"]


@pytest.mark.cpu
def test_a_trainer_that_prints_nothing_is_stopped_on_nan(project):
    need_package("torch"), project.write("train.py", OVERFLOWS)
    assert_refused(project.repro("run", "--stop-on-nan", *PYTHON, "long"), "not finite at step 4")
    assert shown(project)["diagnosis"]["code"] == "nan"


@pytest.mark.cpu
def test_a_step_that_a_scaler_skips_is_no_fault(project):
    need_package("torch"), project.write("train.py", OVERFLOWS)
    succeeded(project.repro("run", "--probe=full", "--stop-on-nan", *PYTHON, "scaler"))
    assert shown(project)["diagnosis"] is None


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("RuntimeError('Call to ibv_reg_mr failed with error Cannot allocate memory')", "locked-memory"),
        (
            "RuntimeError('attaching to shared memory segment /dev/shm/nccl-A, error: No such file')",
            "shared-memory-gone",
        ),
        ("RuntimeError('no backend') from ImportError('libhccl.so: cannot open shared object')", "cann-not-sourced"),
        ("RuntimeError(\"Cuda failure 2 'out of memory'\")", "device-memory"),
        ("RuntimeError('Triton Error [CUDA]: out of memory')", "device-memory"),
        ("RuntimeError('EL0004: Failed to allocate memory')", "device-memory"),
        ("RuntimeError('aclrtMallocHost failed, error code is 207001')", "pinned-memory"),
        ("RuntimeError(\"store->get('0') got error: wait timeout after 600000ms\")", "connect-timeout"),
        ("RuntimeError('EI0019')", "port-taken"),
        ("RuntimeError('Task was killed due to the node running low on memory')", "host-memory"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_the_errors_of_devices_and_their_libraries(project, error, cause):
    assert crashed(project, f"raise {error}")["cause"] == cause


@pytest.mark.cpu
def test_one_event_has_one_step_number(project):
    loop = (
        "for step in range(5):\n  loss = weight.sum() / (step != 2); loss.backward(); print('step', step, "
        "'loss', loss.item())"
    )
    project.write(
        "train.py", f"import torch\nweight = torch.nn.Linear(1, 1)(torch.ones(1)).detach().requires_grad_()\n{loop}"
    )
    done = project.repro("run", "--smoke", *PYTHON)
    assert set(re.findall(r"at step (\d+)", done.stdout + done.stderr)) == {"2"}
