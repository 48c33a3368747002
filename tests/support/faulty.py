"""A torch trainer that hangs or crashes in the way that it is asked to."""

import shlex

from tests.support.tools import need_package
from tests.support.trainers import PYTHON, ranks

TRAINER = """
import ctypes, os, sys, time
import torch, torch.distributed as dist
fault, rank, is_one_of_several = sys.argv[1], int(os.environ.get("RANK", 0)), "WORLD_SIZE" in os.environ
def read_shard():
    list(map(ctypes.PyDLL(None).pthread_mutex_lock, [mutex] * 2)) if fault == "in C" else time.sleep(90)
class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 10_000
    def __getitem__(self, index):
        if (fault, rank, index) == ("worker", 1, 3):
            read_shard()
        return torch.ones(2)
def train_epoch():
    loader = torch.utils.data.DataLoader(Rows(), num_workers=int(fault == "worker"))
    for step, batch in zip(range(1, 6 + (fault == "uneven" and rank == 0)), loader):
        if fault in ("stuck", "in C") and (rank, step) == (1, 3):
            read_shard()
        if fault == "raises" and (rank, step) == (1, 3):
            {}["label"]
        while fault == "prints" and step == 3:
            print("waiting for the data server"), time.sleep(0.1)
        while fault == "waits" and (rank, step) == (1, 5) and not os.path.exists("go"):
            open("waiting", "w").close(), time.sleep(0.1)
        loss = model(batch).sum()
        loss.backward()
        is_one_of_several and dist.all_reduce(model.weight.grad)
        optimizer.step()
        open("ready", "w").close()
def finish_epoch():
    dist.barrier(side)
model, mutex = torch.nn.Linear(2, 1), ctypes.create_string_buffer(64)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
if is_one_of_several:
    dist.init_process_group("gloo")
    side = dist.new_group()
    dist.barrier()
train_epoch()
if is_one_of_several:
    finish_epoch(), dist.destroy_process_group()
"""
# However long torch takes to load, that is no stall.
_UNTIL_READY = "(until [[ -e ready ]]; do echo loading; sleep 0.3; done) &"


def write_faulty(project, fault, count=1, port=None, launcher=None):
    need_package("torch"), project.write("train.py", TRAINER)
    words = launcher or (ranks(count, port) if count > 1 else PYTHON)
    project.write("train.sh", f"{_UNTIL_READY}\n{shlex.join(map(str, [*words, fault]))}\n")
