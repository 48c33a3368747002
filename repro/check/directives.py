"""Faults of a script's #SBATCH lines: placeholder, ignored-directive and too-many-processes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from repro.check.findings import Finding, found
from repro.check.scripts import Script
from repro.check.topology import hides_every_gpu, needs_a_device_each, process_setting, runs_on_cpu
from repro.check.words import unfilled_part
from repro.launch.job import Job
from repro.launch.sbatch import Directives, devices_asked
from repro.messages import counted

# Any text will do for these.
_LABELS = ("job-name", "comment")


def placeholders(directives: Directives, path: str, cwd: str) -> Iterator[Finding]:
    for directive in directives.all:
        value = directive.value or ""
        # No value of sbatch has angle brackets. A log's name, with its `%j`, cannot exist yet.
        is_unfilled = re.search(r"<[^<>]+(>|$)", value) or unfilled_part(re.sub(r"/[^/]*%.*", "/", value), cwd)
        if is_unfilled and directive.name not in _LABELS:
            message = f"#SBATCH {directive.spelling} is {value}, which is left to fill in"
            yield found("placeholder", message, at=(path, directive.line))


def after_a_command(script: Script) -> Iterator[Finding]:
    """sbatch reads no directive after the first command."""
    first = script.statements[0].first_line if script.statements else len(script.lines)
    late = [
        number for number in script.comments if number > first and re.match(r"#SBATCH\s+-", script.lines[number - 1])
    ]
    if late:
        more = f", and {len(late) - 1} more," if late[1:] else ""
        message = f"sbatch ignores this #SBATCH line{more} after the command on line {first}"
        yield found("ignored-directive", message, at=(script.path, late[0]))


def too_many_processes(directives: Directives, job: Job) -> Iterator[Finding]:
    # --gpus counts over all nodes, so no node has more.
    asked = devices_asked(directives.settings, "--gres", "--gpus-per-node", "--gpus")
    if not asked or not job.processes or job.processes <= asked[0] or not _limits(directives, job):
        return
    count, option = asked
    setting = process_setting(job)
    message = (
        f"{setting.spelling if setting else job.launcher.name} starts {job.processes} processes on this node, "
        f"and #SBATCH {option.name} gives {counted(count, 'device')}"
    )
    fix = "ask Slurm for more, or start one process for each device"
    yield found("too-many-processes", message, setting, is_sure=needs_a_device_each(job), fix=fix)


def _limits(directives: Directives, job: Job) -> bool:
    # An exclusive job gets all of a node's devices, and each part of a heterogeneous one has its own.
    if directives.settings.is_on("--exclusive") or directives.is_heterogeneous:
        return False
    # Slurm may spread a launch that only gives its total, and Ray's cluster may lie elsewhere.
    is_spread = job.setting("world_size") and not job.setting("processes") and directives.nodes != 1
    if is_spread or job.runs_elsewhere:
        return False
    return job.looks_like_training and not runs_on_cpu(job) and not hides_every_gpu(job)
