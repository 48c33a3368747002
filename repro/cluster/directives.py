"""A script's #SBATCH lines as options of `repro submit slurm`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from repro import messages
from repro.compat.numbers import as_number
from repro.errors import ReproError
from repro.launch.sbatch import Directives
from repro.targets.target import Target

_TASKS = ("ntasks", "ntasks-per-node", "tasks-per-node", "ntasks-per-gpu")
_DEVICES = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
# sbatch refuses two of one group, so a later one replaces all.
_EXCLUSIVE = (("mem", "mem-per-cpu", "mem-per-gpu"), ("cpus-per-task", "cpus-per-gpu"), ("requeue", "no-requeue"))
Options = dict[str, str | None]


class ScriptOptions(NamedTuple):
    # As our own are typed.
    own: list[str]
    for_sbatch: Options
    has_devices: bool


def script_options(target: Target, has_workdir: bool, has_devices: bool) -> ScriptOptions:
    """The two flags say what was typed, which wins."""
    directives = target.directives()
    options: Options = {directive.name: directive.value for directive in directives.all}
    _refuse_unfit(directives, options, target.name, has_workdir)
    own = [f"--nodes={directives.nodes}"] if directives.nodes else []
    for name in ("nodes", "chdir"):
        options.pop(name, None)
    _as_one_task(options, directives.nodes or 1, target.name)
    asks_for_devices = any(name in options for name in _DEVICES)
    if has_devices:
        options = {name: value for name, value in options.items() if name not in _DEVICES}
    elif devices := _on_each_node(options, directives.nodes or 1):
        own.append(devices)
    return ScriptOptions(own, options, asks_for_devices)


def _refuse_unfit(directives: Directives, options: Options, name: str, has_workdir: bool) -> None:
    if directives.is_heterogeneous or "array" in options:
        kind = "a heterogeneous job" if directives.is_heterogeneous else "an array"
        raise ReproError(f"the #SBATCH lines of {name} ask for {kind}, which repro cannot start; use sbatch", 2)
    if "chdir" in options and not has_workdir:
        raise ReproError(f"{name} has #SBATCH --chdir; give that folder as --workdir, and the script from there", 2)
    for directive in directives.all:
        is_unread = directive.name.startswith("-") or (directive.name == "nodes" and not directives.nodes)
        if is_unread:
            written = f"{directive.spelling} {directive.value or ''}".strip()
            raise ReproError(f"{name}:{directive.line}: cannot read `#SBATCH {written}`; write --NAME=VALUE", 2)


def _as_one_task(options: Options, nodes: int, name: str) -> None:
    """Each node runs the script once, so that task gets what the script asked for all the node's tasks."""
    total, each, other_spelling, _ = (as_number(options.pop(option, None)) for option in _TASKS)
    tasks = each or other_spelling or -(-(total or 1) // nodes)
    if tasks > 1:
        messages.warn(f"{name} asks for {tasks} tasks on a node; it runs once on each, with their CPUs and GPUs")
        if "cpus-per-gpu" not in options:
            options["cpus-per-task"] = str(tasks * (as_number(options.get("cpus-per-task")) or 1))
    if per_task := options.pop("gpus-per-task", None):
        options["gpus-per-node"] = re.sub(r"[0-9]+$", lambda count: str(tasks * int(count[0])), per_task)


def _on_each_node(options: Options, nodes: int) -> str | None:
    """Our own option for its devices, by which each node starts one process for each. A type stays in `gres`."""
    if match := re.fullmatch(r"(gpu|npu):(?:[\w.-]+:)?([1-9][0-9]*)", options.get("gres") or ""):
        return f"--{match[1]}s={match[2]}"
    name = "gpus-per-node" if "gpus-per-node" in options else "gpus"
    match = re.fullmatch(r"([\w.-]+:)?([1-9][0-9]*)", options.get(name) or "")
    count, left = divmod(int(match[2]), nodes if name == "gpus" else 1) if match else (0, 0)
    if not match or left or "gres" in options:
        return None
    del options[name]
    options["gres"] = f"gpu:{match[1] or ''}{count}"
    return f"--gpus={count}"


def merged(*layers: Mapping[str, str | None]) -> Options:
    """A later layer wins."""
    options: Options = {}
    for layer in layers:
        replaced = {name for group in _EXCLUSIVE if layer.keys() & set(group) for name in group}
        options = {name: value for name, value in options.items() if name not in replaced} | dict(layer)
    return options
