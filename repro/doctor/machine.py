"""What this machine has, and what each recipe still lacks here."""

from __future__ import annotations

import dataclasses
import os
import platform
from collections import Counter
from typing import NamedTuple

from repro.devices.detect import best_device, probe
from repro.devices.kinds import CPU, CUDA, KINDS, NPU, DeviceKind
from repro.devices.machine import Machine
from repro.doctor import frameworks
from repro.errors import ReproError
from repro.messages import counted
from repro.recipes import RECIPES, load_recipe, verl
from repro.recipes.kit.context import Context
from repro.recipes.smoke.device import REQUIREMENTS

# Each real trainer's device, and what torchrun's Python must have beside the trainer. pglbox downloads its Python.
_REAL_NEEDS = {
    "zipformer": (CUDA, ("torch", "icefall", "lhotse", "k2")),
    "retool-sft": (NPU, ("torch", "torch_npu")),
    "deepseek-ocr2": (NPU, ("torch", "torch_npu", "transformers")),
    "pglbox": (CUDA, ()),
}


class Row(NamedTuple):
    name: str
    found: str
    # Each names its fix.
    lacks: list[str]


def examine(context: Context) -> dict[str, list[Row]]:
    machine = context.machine(context.environ)
    surveyed = frameworks.survey(machine)
    broken = {framework.name for framework in surveyed if framework.version and framework.lack}
    devices = {name: _device(kind, machine) for name, kind in KINDS.items()}
    return {
        "devices": list(devices.values()),
        "frameworks": [
            *(Row(f.name, f.version or "", [str(f.lack)] if f.lack else []) for f in surveyed),
            _verl(context),
        ],
        "smoke": [_smoke_run(name, context, machine, broken) for name in RECIPES],
        "real": [_real_run(name, context, devices, broken) for name in RECIPES],
    }


def _device(kind: DeviceKind, machine: Machine) -> Row:
    if kind is CPU:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return Row(kind.name, counted(cores or 1, f"{platform.machine()} core"), [])
    try:
        found = probe(kind, machine)
    except ReproError as error:
        return Row(kind.name, "", [str(error)])
    parts = [f"{count} x {name}" for name, count in Counter(found.devices).items()]
    parts += [f"driver {found.driver}"] if found.driver else []
    return Row(kind.name, ", ".join(parts), [str(found.lack)] if found.lack else [])


def _verl(context: Context) -> Row:
    install = verl.find_install(context, context.environ)
    if not install:
        return Row("verl", "", ["not installed; for a real retool-sft, run `pip install verl` beside torchrun"])
    return Row("verl", f"{install.version}, with {install.trainer}", [])


def _smoke_run(name: str, context: Context, machine: Machine, broken: set[str]) -> Row:
    imports = REQUIREMENTS[name]
    lacks = _blockers(name, dataclasses.replace(context, smoke=True)) + _broken_among(imports, broken)
    if lacks:
        return Row(name, "", lacks)
    kind, _, passed_over = best_device(machine, imports[0])
    return Row(name, f"ready on {kind.name}", passed_over)


def _real_run(name: str, context: Context, devices: dict[str, Row], broken: set[str]) -> Row:
    kind, packages = _REAL_NEEDS[name]
    # The list of GPUs belongs to a call, not to the machine.
    lacks = _blockers(name, dataclasses.replace(context, environ={**context.environ, "CUDA_VISIBLE_DEVICES": "0"}))
    if devices[kind.name].lacks:
        lacks.append(f"no usable {kind.name} device; see above")
    if packages and not context.find_program("torchrun", context.environ):
        lacks.append("torchrun is not on PATH; activate the training environment")
    elif missing := [package for package in packages if not context.find_package(package, "torchrun", context.environ)]:
        lacks.append(f"torchrun's Python lacks {', '.join(missing)}; install or add to PYTHONPATH")
    lacks += _broken_among(packages, broken)
    return Row(name, "" if lacks else "ready", lacks)


def _blockers(name: str, context: Context) -> list[str]:
    """Those of the recipe's own plan, for one node."""
    recipe = load_recipe(name)
    placed = {"master_addr": "localhost", "node_rank": 0} if hasattr(recipe.options, "node_rank") else {}
    try:
        return list(recipe.plan(recipe.options(**placed), context).blockers)
    except ReproError as error:
        return [str(error)]


def _broken_among(packages: tuple[str, ...], broken: set[str]) -> list[str]:
    return [f"{package} does not work; see above" for package in packages if package in broken]
