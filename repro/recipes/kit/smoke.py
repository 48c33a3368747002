"""What --smoke changes in every recipe: the device, the interpreter and where the output goes."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path

import repro
from repro.devices.kinds import CPU, KINDS, NPU, DeviceKind
from repro.devices.visible import visible_ids
from repro.plan import Mkdir
from repro.recipes.kit.ascend import source_ascend
from repro.recipes.kit.builder import PlanBuilder

# Each recipe's imports, the framework first, and the extra that installs them.
REQUIREMENTS = {
    "zipformer": (("torch", "numpy"), "torch"),
    "retool-sft": (("torch", "numpy", "transformers", "pyarrow", "hydra"), "torch"),
    "deepseek-ocr2": (("torch", "numpy", "PIL"), "torch"),
    "pglbox": (("paddle", "numpy"), "paddle"),
}
_DISTRIBUTIONS = {"paddle": "paddlepaddle", "hydra": "hydra-core", "PIL": "pillow"}


def install_advice(missing: Iterable[str], extra: str) -> str:
    names = " ".join(_DISTRIBUTIONS.get(name, name) for name in missing)
    return f"run `pip install {names}`, or `pip install '.[{extra}]'` in repro's checkout"


class SmokeRun:
    """Chooses the device and prepares the environment of a built-in trainer."""

    def __init__(self, script: PlanBuilder, native: DeviceKind, ascend_env: str | None = None) -> None:
        self._script = script
        self._native = native
        self.module = f"repro.smoke.{script.target.replace('-', '_')}"
        self.torchrun = (sys.executable, "-m", "torch.distributed.run")
        home = script.context.input_file(script.environ.get("REPRO_HOME") or str(script.context.path(".repro")))
        self.folder = home / "smoke" / script.target
        script.add(Mkdir(str(self.folder), git_ignored=True))
        self.device, self._device_count = self._choose_device(ascend_env)
        script.echo(f"smoke run: a tiny built-in trainer on {self.device.name}, writing to {self.folder}")
        script.export(self.device.determinism_env, REPRO_SMOKE_DEVICE=self.device.name)
        # A torch_npu without CANN would break `import torch`. On an NPU the trainer imports it itself.
        script.export(TORCH_DEVICE_BACKEND_AUTOLOAD=0)
        package_parent = Path(repro.__file__).absolute().parent.parent
        if package_parent.name not in ("site-packages", "dist-packages"):
            script.prepend("PYTHONPATH", package_parent)

    def processes(self, asked: int | None = None) -> int:
        """One for each device. On the CPU, a visible-device list only sets their number."""
        if self.device is CPU:
            return asked or len(visible_ids(self._native, self._script.environ) or ()) or 1
        if asked and 0 < self._device_count < asked:
            self._script.block(
                f"{asked} processes need as many {self.device.name} devices, and {self._device_count} are visible"
            )
        return asked or self._device_count or 1

    def port(self, nodes: int, usual: int) -> int:
        """Nodes must agree on their port; one node takes a free one, so that it can run beside a real job."""
        return usual if nodes > 1 else self._script.context.free_port()

    def batch_size(self, least: int, world_size: int) -> int:
        """The smallest global batch from `least` up that the ranks share evenly."""
        return -(-least // world_size) * world_size

    def output(self, name: str, flag: str, asked: str | None) -> Path:
        """Output never goes where the user points it, since real checkpoints may be there."""
        path = self.folder / name
        if asked and self._script.context.path(asked) != path:
            self._script.warn(f"--smoke writes to {path}, not to {flag} {asked}; REPRO_HOME moves that folder")
        return path

    def prepare(self, trainer_args: Iterable[str]) -> None:
        """Check the trainer's arguments and generate its data, before any launcher starts."""
        self._script.command([sys.executable, "-m", f"{self.module}.prepare", self.folder, *trainer_args])

    def _choose_device(self, ascend_env: str | None) -> tuple[DeviceKind, int]:
        from repro.devices import detect, npu

        script, asked = self._script, self._script.context.device
        if ascend_env and asked in ("auto", "npu"):
            source_ascend(script, ascend_env, "")
        machine = script.context.machine(script.environ)
        imports, extra = REQUIREMENTS[script.target]
        if missing := [name for name in imports if not machine.has_package(name)]:
            script.block(
                f"the smoke trainer needs {', '.join(missing)} in {sys.executable}; {install_advice(missing, extra)}"
            )
        if asked == "auto":
            kind, found, passed_over = detect.best_device(machine, imports[0])
            script.warnings += passed_over
        else:
            kind, found = KINDS[asked], detect.probe(KINDS[asked], machine, imports[0])
            if found.lack:
                script.block(f"--device {asked}: {found.lack}")
        if (
            kind is NPU
            and not ascend_env
            and not npu.cann_is_loaded(machine)
            and (cann := npu.cann_env_script(machine))
        ):
            script.source(cann)
        return kind, len(found.devices)
