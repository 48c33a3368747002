"""Faults of this host's network and devices: port-taken, unknown-master and too-few-devices."""

from __future__ import annotations

import errno
import os
import re
import socket
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from repro.check.findings import Finding, found
from repro.check.topology import hides_every_gpu, listed_devices, needs_a_device_each, process_setting, runs_on_cpu
from repro.launch.job import Job, is_loopback
from repro.messages import counted

LOOK_UP_SECONDS = 2


def port_taken(job: Job) -> Iterator[Finding]:
    """Only the first node listens."""
    launcher, is_alone = job.launcher, job.nodes == 1
    is_first = job.node_rank == 0 or (is_alone and not job.is_dynamic)
    port = job.port or (None if is_alone and launcher.picks_port else launcher.default_port)
    needs_none = is_alone and (launcher.replaces_taken_port or (launcher.trains and not job.processes))
    if not is_first or needs_none or not port or not 0 < port < 65536:
        return
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(("", port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                message = f"the port {port} is in use on this host"
                yield found("port-taken", message, job.setting("port"), is_sure=_uses_its_master(job))


def _uses_its_master(job: Job) -> bool:
    """Plain Python and mpirun only hand the variables on."""
    return job.launcher.framework is not None or job.is_recognised


def unknown_master(job: Job) -> Iterator[Finding]:
    master = job.master
    if not master or is_loopback(master) or job.options.is_on("--standalone"):
        return
    # On one machine, the others take 127.0.0.1 whatever they are told.
    if (job.nodes or 1) < 2 and not (job.launcher.is_master_local and job.processes):
        return
    failures: list[Exception] = []

    def look_up() -> None:
        try:
            socket.getaddrinfo(master, None)
        except (OSError, UnicodeError) as error:
            failures.append(error)

    # A look-up has no time limit of its own. A slow one is no proof of a fault.
    thread = threading.Thread(target=look_up, daemon=True)
    thread.start()
    thread.join(LOOK_UP_SECONDS)
    if failures:
        # A pod's name appears only once the pod runs.
        may_appear = "KUBERNETES_SERVICE_HOST" in job.environ or "JOB_COMPLETION_INDEX" in job.environ
        message = f"the master's name {master} does not resolve"
        yield found("unknown-master", message, job.setting("master"), is_sure=_uses_its_master(job) and not may_appear)


def device_counts(root: Path = Path("/")) -> Counter[str]:
    """Device files are quick to count, and never too few: a scheduler may only hide some."""
    with suppress(OSError):
        matches = (re.fullmatch(r"(nvidia|davinci)[0-9]+|(kfd|dxg)", name) for name in os.listdir(root / "dev"))
        return Counter(match[1] or match[2] for match in matches if match)
    return Counter()


def too_few_devices(job: Job, before_launch: bool, root: Path = Path("/")) -> Iterator[Finding]:
    visible, counts = job.environ.get("CUDA_VISIBLE_DEVICES"), device_counts(root)
    present = counts["nvidia"] + counts["davinci"]
    # Paddle trains on all of these in one process.
    selected = re.findall(r"[0-9]+", job.environ.get("FLAGS_selected_gpus", "")) if not job.processes else []
    needed = job.processes or max(map(int, selected), default=-1) + 1
    if present >= needed or runs_on_cpu(job) or hides_every_gpu(job):
        return
    # AMD's cards, WSL's, and slices of a card have no file each.
    if counts["kfd"] or counts["dxg"] or "MIG-" in (visible or ""):
        return
    wants_devices = selected or listed_devices(job.environ) or job.settings.text("trainer.device") in ("cuda", "npu")
    # A launch that works on the CPU must still run, so only a stated wish for devices makes an error.
    is_sure = bool(wants_devices and (present or not before_launch)) and bool(selected or needs_a_device_each(job))
    if wants_devices or present or (needed > 1 and not before_launch):
        asked = f"the launch starts {counted(needed, 'process')}"
        if selected:
            asked = f"FLAGS_selected_gpus names GPU {needed - 1}"
        yield found(
            "too-few-devices",
            f"{asked}, and this host has {counted(present, 'accelerator')}",
            "FLAGS_selected_gpus" if selected else process_setting(job),
            is_sure=is_sure,
            consequence=None if is_sure else "unless it trains on the CPU, ranks without a device fail",
        )
