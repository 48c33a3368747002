"""Which NPUs are a job's. Slurm has no plugin for Ascend, so it sets no list of visible devices."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from repro.cluster.submission import call
from repro.compat.allocation import Allocation, expand_hosts
from repro.errors import ReproError
from repro.messages import counted


def npus_of(allocation: Allocation, count: int, environ: Mapping[str, str], root: Path = Path("/")) -> list[int]:
    chips = sum(os.access(path, os.R_OK) for path in root.glob("dev/davinci[0-9]*"))
    # A container or a cgroup that has only the job's chips numbers them from 0.
    if allocation.scheduler != "slurm" or 0 < chips <= count:
        return list(range(count))
    return _allocated(allocation, environ) or (_locked(count, chips, root) if chips else list(range(count)))


def _allocated(allocation: Allocation, environ: Mapping[str, str]) -> list[int]:
    """Slurm knows them where its gres.conf names their files."""
    with suppress(ReproError):
        details = call(["scontrol", "--details", "show", "job", allocation.job], environ)
        for nodes, listed in re.findall(r"(?m)^\s*Nodes=(\S+) .*\bnpu[^(,\s]*\(IDX:([0-9,-]+)\)", details):
            if allocation.hosts[allocation.rank] in expand_hosts(nodes):
                return [int(number) for number in expand_hosts(f"[{listed}]")]
    return []


def _locked(count: int, chips: int, root: Path) -> list[int]:
    """Those that no other job of ours holds. The locks last as long as this process."""
    folder = root / ("run/lock" if os.access(root / "run/lock", os.W_OK) else "tmp")
    taken: list[int] = []
    for chip in range(chips):
        if len(taken) < count and _takes(folder / f"repro-npu-{chip}.lock"):
            taken.append(chip)
    if len(taken) < count:
        told = f"the job needs {counted(count, 'NPU')}, and other jobs hold all but {len(taken)} of this node's {chips}"
        raise ReproError(f"{told}; submit it with --exclusive, or have Slurm count the NPUs in its gres.conf")
    return taken


def _takes(path: Path) -> bool:
    # In a shared folder, O_CREAT is refused for another user's file.
    with suppress(FileExistsError):
        made = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(made, 0o444)
        os.close(made)
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    return True
