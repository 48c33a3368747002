"""How long the diagnosis of a hang of 1,024 ranks takes, from their stacks."""

import sys
import time

from repro.diagnose.hangs import hang
from repro.diagnose.places import standing
from repro.record.decoding import decoded
from repro.record.stacks import Process

RANKS, FRAMES, LIMIT_SECONDS = 1024, 60, 1


def process(rank):
    waits_in = {"name": "barrier" if rank else "all_reduce", "number": 41, "group": "0", "sizes": []}
    frames = [[f"/env/site-packages/torch/module{depth}.py", depth, "forward"] for depth in range(FRAMES)]
    place = {"pid": rank + 2, "parent": 1, "is_forked": False, "rank": rank, "world": RANKS, "step": 40}
    return {**place, "last": waits_in, "waits_in": waits_in, "frames": [*frames, ["/work/train.py", 88, "epoch"]]}


nodes = [([process(rank) for rank in range(first, first + 8)], "/work") for first in range(0, RANKS, 8)]
began = time.perf_counter()
found = hang(standing([([decoded(Process, one) for one in processes], workdir) for processes, workdir in nodes]))
seconds = time.perf_counter() - began
print(f"{RANKS} ranks: {seconds:.2f} s (limit {LIMIT_SECONDS}); {found.message}")
sys.exit(seconds > LIMIT_SECONDS or found.rank != 0)
