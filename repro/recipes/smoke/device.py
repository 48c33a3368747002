"""What a smoke trainer needs of this machine, and the device that it gets."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from repro.api import Script
from repro.devices import detect, npu
from repro.devices.kinds import KINDS, NPU, DeviceKind

# Each recipe's imports, the framework first.
REQUIREMENTS = {
    "zipformer": ("torch", "numpy"),
    "retool-sft": ("torch", "numpy", "transformers", "pyarrow", "hydra"),
    "deepseek-ocr2": ("torch", "numpy", "PIL"),
    "pglbox": ("paddle", "numpy"),
}
_DISTRIBUTIONS = {"paddle": "paddlepaddle", "hydra": "hydra-core", "PIL": "pillow"}


def install_advice(missing: Iterable[str]) -> str:
    names = " ".join(_DISTRIBUTIONS.get(name, name) for name in missing)
    return f"run `pip install {names}`"


def choose_device(script: Script, ascend_env: str | None) -> tuple[DeviceKind, int]:
    """The kind and the number of devices. What is missing blocks the run."""
    asked = script.context.device
    if ascend_env and asked in ("auto", "npu"):
        script.source_ascend(ascend_env, "")
    machine = script.context.machine(script.environ)
    imports = REQUIREMENTS[script.target]
    if missing := [name for name in imports if not machine.has_package(name)]:
        script.block(f"the smoke trainer needs {', '.join(missing)} in {sys.executable}; {install_advice(missing)}")
    if asked == "auto":
        kind, found, passed_over = detect.best_device(machine, imports[0])
        script.warnings += passed_over
    else:
        kind, found = KINDS[asked], detect.probe(KINDS[asked], machine, imports[0])
        if found.lack:
            script.block(f"--device {asked}: {found.lack}")
    if kind is NPU and not ascend_env and not npu.cann_is_loaded(machine) and (cann := npu.cann_env_script(machine)):
        script.source_exports(cann)
    return kind, len(found.devices)
