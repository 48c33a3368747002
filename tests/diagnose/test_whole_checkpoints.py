"""A restart takes the newest checkpoint that is whole, and never overwrites one."""

import pytest

from tests.support.project import succeeded
from tests.support.tools import need_package
from tests.support.trainers import PYTHON

NAMED, BY_ITSELF = "--resume-args=--init {checkpoint}", "--resume-args="
# With no framework, so that it starts at once. The probe then tells saves apart by their names.
START = """
import os, pickle, subprocess, sys, threading, time
if os.path.exists("died.log"):
    sys.exit(print("again", *(os.path.relpath(word) for word in sys.argv[2:])))

def save(path):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        pickle.dump(bytes(1000), file)

def die():
    open("died.log", "w").close()
    os.kill(os.getpid(), 9)

def both(step):
    save(f"out/{step}/model.pt")
    save(f"out/{step}/optim.pt")
"""
STEPS = """
import torch
weight = torch.ones(1, requires_grad=True)
def step():
    weight.sum().backward()
"""
HALF_WRITTEN = "file = open('s2.pt', 'wb', 0); file.write(bytes(999)); die()"


def restarted(project, source, arguments=NAMED):
    project.write("train.py", START + source)
    return project.repro("run", "--max-restarts=1", arguments, *PYTHON)


@pytest.mark.parametrize(
    ("source", "checkpoint"),
    [
        ("save('s1.pt'); save('s2.pt'); die()", "s2.pt"),
        (f"save('s1.pt'); {HALF_WRITTEN}", "s1.pt"),
        ("both(1); both(2); save('out/3/model.pt'); die()", "out/2"),
        ("both(1); both(2); time.sleep(1); os.truncate('out/2/optim.pt', 999); die()", "out/1"),
        ("for n in (1, 2): save('draft.pt'); os.rename('draft.pt', f's{n}.pt')\nsave('draft.pt'); die()", "s2.pt"),
        ("for n in range(1, 1300): save(f's{n}.pt')\ndie()", "s1299.pt"),
        ("for n in range(21000): open(f'{n}.txt', 'w').close()\nsave('s1.pt'); save('s2.pt'); die()", "s2.pt"),
        ("save('s1.pt'); time.sleep(3); die()", "s1.pt"),
        ("die()", ""),
    ],
    ids=["newest", "open", "a-file-short", "changed", "renamed", "many-saves", "many-files", "only-one", "none"],
)
def test_the_newest_whole_one_is_taken(project, source, checkpoint):
    assert succeeded(restarted(project, source)).stdout.split() == ["again", *checkpoint.split()]


@pytest.mark.parametrize(
    ("source", "arguments", "told"),
    [
        (HALF_WRITTEN, NAMED, "none of its checkpoints is whole"),
        ("save('m.pt'); save('o.pt'); save('m.pt'); die()", BY_ITSELF, "none of its checkpoints is whole"),
        (f"save('s1.pt'); {HALF_WRITTEN}", BY_ITSELF, "might resume from that by itself"),
        ("subprocess.run('echo state >model.h5', shell=True); die()", NAMED, "might overwrite"),
        ("die()", "--no-check", "give --resume-args"),
    ],
    ids=["unfinished", "torn", "would-take-the-torn", "unseen", "unknown-trainer"],
)
def test_otherwise_it_is_not_restarted(project, source, arguments, told):
    done = restarted(project, source, arguments)
    assert (done.returncode, done.stdout) == (137, "") and told in done.stderr


@pytest.mark.cpu
@pytest.mark.parametrize(
    "saving",
    [
        "threading.Thread(target=slowly, args=(n,)).start()",
        "pool.submit(slowly, n)",
    ],
    ids=["thread", "process"],
)
def test_a_save_in_the_background_counts_once_it_is_closed(project, saving):
    need_package("torch")
    source = f"""{STEPS}
from concurrent.futures import ProcessPoolExecutor
def slowly(n):
    for name in ("model", "optim"):
        with open(f"out/{{n}}/{{name}}.pt", "wb", 0) as file:
            file.write(bytes(1000))
            time.sleep(0.3 if (n, name) != (30, "optim") else 3)
pool = ProcessPoolExecutor(1)
for n in range(1, 40):
    step()
    if n % 10 == 0:
        os.makedirs(f"out/{{n}}")
        {saving}
    time.sleep(0.1)
for worker in pool._processes.values():
    worker.kill()
die()
"""
    assert succeeded(restarted(project, source)).stdout.split() == ["again", "out/20"]


@pytest.mark.cpu
@pytest.mark.parametrize("draft", ["f's{n}.draft'", "f'draft-{chr(96 + n)}'"], ids=["named", "random"])
def test_saves_in_the_background_that_are_renamed_are_told_apart(project, draft):
    need_package("torch")
    source = f"""{STEPS}
def safely(n):
    torch.save(bytes(1000), {draft})
    n == 3 or os.rename({draft}, f"s{{n}}.pt")
for n in (1, 2, 3):
    step()
    (thread := threading.Thread(target=safely, args=(n,))).start(), thread.join()
die()
"""
    assert succeeded(restarted(project, source)).stdout.split() == ["again", "s2.pt"]
