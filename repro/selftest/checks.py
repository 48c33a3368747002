"""What each smoke trainer is held to on a device, as arguments of `repro test` and `repro verify`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from repro.devices.detect import probe
from repro.devices.kinds import KINDS
from repro.devices.machine import Machine
from repro.recipes.smoke.device import REQUIREMENTS, install_advice

# The step of each one's first checkpoint that is worth resuming from.
FIRST_SAVE = {"zipformer": 32, "retool-sft": 16, "deepseek-ocr2": 25, "pglbox": 40}
STEPS_AFTER_A_RESUME, COMPARED_STEPS = 4, 3
# The same training in other parts, so that the comparison also says something on the CPU.
_OTHER_SPLIT = {
    "zipformer": ("--env=CUDA_VISIBLE_DEVICES=0,1", "--", "--max-duration=9"),
    "retool-sft": ("--", "data.micro_batch_size_per_gpu=4", "model.strategy=fsdp2"),
    "deepseek-ocr2": ("--", "--micro-batch-size=4"),
    "pglbox": ("--env=OMP_NUM_THREADS=2", "--", "-o", "sage_mode=1"),
}
# pglbox's table is outside Paddle, so only a layer's weights have gradients to compare.
_WITH_GRADIENTS = {"pglbox": ("--", "-o", "sage_mode=1")}
# A caller's list of devices would also set the number of processes on the CPU.
_ONE_PROCESS = ("--env=CUDA_VISIBLE_DEVICES=", "--env=ASCEND_RT_VISIBLE_DEVICES=0")


class Obstacle(NamedTuple):
    told: str
    # The framework has no build for this device, so that nothing is to be mended.
    is_unsupported: bool = False


def framework_of(recipe: str) -> str:
    return REQUIREMENTS[recipe][0]


def missing_packages(recipe: str, machine: Machine) -> str | None:
    missing = [name for name in REQUIREMENTS[recipe] if not machine.has_package(name)]
    return f"{recipe} needs {', '.join(missing)}; {install_advice(missing)}" if missing else None


def obstacle_to(recipe: str, device: str, machine: Machine) -> Obstacle | None:
    if (framework_of(recipe), device) == ("paddle", "npu"):
        return Obstacle("Paddle's wheels have no Ascend support", is_unsupported=True)
    if missing := missing_packages(recipe, machine):
        return Obstacle(missing)
    found = probe(KINDS[device], machine, framework_of(recipe))
    return Obstacle(str(found.lack), found.unsupported_card) if found.lack else None


def golden_path(recipe: str, device: str) -> Path:
    return Path(__file__).parent / "curves" / f"{recipe}.{device}.txt"


def golden_for(recipe: str, device: str) -> Path:
    """A device without a curve of its own is held to the CPU's."""
    return own if (own := golden_path(recipe, device)).exists() else golden_path(recipe, "cpu")


def smoke_run(recipe: str, device: str, selection: Mapping[str, str]) -> list[str]:
    """In one process. `selection` are the variables that choose its device."""
    chosen = _ONE_PROCESS if device == "cpu" else (f"--env={name}={value}" for name, value in selection.items())
    return [recipe, "--smoke", f"--device={device}", *chosen]


def launches_to_compare(recipe: str, device: str, selection: Mapping[str, str]) -> tuple[list[str], list[str]]:
    own = [*smoke_run(recipe, device, selection), *_WITH_GRADIENTS.get(recipe, ())]
    return own, [*smoke_run(recipe, "cpu", {}), *_OTHER_SPLIT[recipe]]


def command_for(check: str, recipe: str, device: str, selection: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the command of repro that makes the check, and its arguments."""
    own = smoke_run(recipe, device, selection)
    if check == "golden":
        return "verify", ["--probe=light", f"--against={golden_for(recipe, device)}", *own]
    if check == "training":
        return "test", ["--only=trains,repeats,resumes", f"--steps={FIRST_SAVE[recipe] + STEPS_AFTER_A_RESUME}", *own]
    own, other = launches_to_compare(recipe, device, selection)
    return "verify", [f"--steps={COMPARED_STEPS}", f"--versus={shlex.join(other)}", *own]
