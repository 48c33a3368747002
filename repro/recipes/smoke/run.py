"""What --smoke changes in every plan: the device, the trainer and where the output goes."""

from __future__ import annotations

import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import repro
from repro.api import Context, Plan, Script
from repro.devices.kinds import CPU, DeviceKind
from repro.devices.visible import visible_ids
from repro.plan import Chmod, Mkdir, Step, Summary
from repro.recipes.smoke.device import choose_device


@dataclass(frozen=True)
class _RealContext(Context):
    """For the real plan behind a smoke run, which no installed trainer or real checkpoint may influence."""

    processes: int | None = None

    def visible_count(self, device: str, environ: Mapping[str, str]) -> int | None:
        return self.processes

    def find_package(self, name: str, launcher: str, environ: Mapping[str, str]) -> Path | None:
        return None

    def source_text(self, name: str | Path) -> str:
        return ""

    def own_checkpoints(self, folder: str | Path, pattern: str) -> list[Path]:
        return []


class SmokeRun:
    """Plan the recipe in `real_context()`, pass that plan to `adopt()`, and end with `swap_trainer()`."""

    def __init__(self, target: str, context: Context, native: DeviceKind, ascend_env: str | None = None) -> None:
        # Each smoke plan merges the user's trainer arguments itself.
        self.script = script = Script(target, replace(context, reads_arguments=True))
        self._native = native
        # The output paths of the real plan, and those that replace them.
        self._moved: dict[str, str] = {}
        home = context.input_file(script.env("REPRO_HOME") or str(context.path(".repro")))
        self.folder = home / "smoke" / target
        script.add(Mkdir(str(self.folder), git_ignored=True))
        self.device, self._device_count = choose_device(script, ascend_env)
        script.announce(f"smoke run: a tiny built-in trainer on {self.device.name}, writing to {self.folder}")
        script.export(self.device.determinism_env, REPRO_SMOKE_DEVICE=self.device.name)
        # A torch_npu without CANN would break `import torch`. On an NPU the trainer imports it itself.
        script.export(TORCH_DEVICE_BACKEND_AUTOLOAD=0)
        package_parent = Path(repro.__file__).absolute().parent.parent
        if package_parent.name not in ("site-packages", "dist-packages"):
            script.prepend("PYTHONPATH", package_parent)

    def processes(self, asked: int | None = None) -> int:
        """One for each device. On the CPU, a visible-device list only sets their number."""
        if self.device is CPU:
            return asked or len(visible_ids(self._native, self.script.environ) or ()) or 1
        if asked and 0 < self._device_count < asked:
            self.script.block(
                f"{asked} processes need as many {self.device.name} devices, and {self._device_count} are visible"
            )
        return asked or self._device_count or 1

    def port(self, nodes: int, usual: int) -> int:
        """Nodes must agree on their port; one node takes a free one, so that it can run beside a real job."""
        return usual if nodes > 1 else self.script.context.free_port()

    def batch_size(self, least: int, world_size: int) -> int:
        """The smallest global batch from `least` up that the ranks share evenly."""
        return -(-least // world_size) * world_size

    def output(self, name: str, flag: str, asked: str) -> Path:
        """Output never goes where the user points it, since real checkpoints may be there."""
        path, real_path = self.folder / name, self.script.context.path(asked)
        if asked and real_path != path:
            self.script.warn(f"--smoke writes to {path}, not to {flag} {asked}; REPRO_HOME moves that folder")
            self._moved[str(real_path)] = str(path)
        return path

    def real_context(
        self, processes: int | None = None, device: str = "auto", trainer_args: tuple[str, ...] = ()
    ) -> Context:
        context = self.script.context
        return _RealContext(
            workdir=context.workdir,
            environ=self.script.environ,
            device=device,
            trainer_args=trainer_args,
            env_overrides=context.env_overrides,
            caller_dir=context.caller_dir,
            fixed_time=context.fixed_time,
            processes=processes,
        )

    def adopt(self, real: Plan, without: Container[str] = (), **values: str) -> None:
        """Keep its status lines, secrets and variables, but for those `without` and those with other `values`.

        Its blockers and warnings are about the real trainer, and are left out.
        """
        self.script.status_lines += real.status_lines
        self.script.secrets += real.secrets
        for change in real.launches[0].env:
            if change.name not in without and change not in self.script.context.env_overrides:
                self.script.change_env(replace(change, value=values.get(change.name, change.value)))

    def swap_trainer(self, real: Plan, launcher: Sequence[str], arguments: Iterable[str]) -> Plan:
        """A step that checks the arguments and generates data takes the place of all before the launch."""
        script, (launch,) = self.script, real.launches
        module = f"repro.smoke.{script.target.replace('-', '_')}"
        script.run([sys.executable, "-m", f"{module}.prepare", self.folder, *arguments])
        log = None
        if launch.log:
            log = self.folder / Path(launch.log).relative_to(script.context.workdir)
            self._moved[launch.log] = str(log)
        argv = [*_in_own_python(launcher), "-m", module, *arguments]
        script.launch(argv, log, device=self.device.name, print_program_path=launch.print_program_path)
        script.add(*map(self._with_moved_paths, real.steps[real.steps.index(launch) + 1 :]))
        return script.build()

    def _with_moved_paths(self, step: Step) -> Step:
        if isinstance(step, Chmod):
            return replace(step, path=self._moved.get(step.path, step.path))
        if isinstance(step, Summary):
            return replace(step, log=self._moved[step.log])
        return step


def split_command(real: Plan, *trainer: str) -> tuple[Sequence[str], Sequence[str]]:
    """The words of the launch before the trainer's own, and those after them."""
    argv = real.launches[0].argv
    start = argv.index(trainer[0])
    return argv[:start], argv[start + len(trainer) :]


def _in_own_python(launcher: Sequence[str]) -> list[str]:
    program, *flags = launcher
    if program == "torchrun":
        return [sys.executable, "-m", "torch.distributed.run", *flags]
    return [sys.executable, *flags]
