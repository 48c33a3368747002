"""Which frameworks are installed, and whether they import. Each is tried in a process of its own."""

from __future__ import annotations

import importlib.metadata
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from repro.devices import npu
from repro.devices.machine import Lack, Machine
from repro.recipes.smoke.device import install_advice

IMPORT_TIME_LIMIT_SECONDS = 120


class Framework(NamedTuple):
    name: str
    version: str | None
    lack: Lack | None


def survey(machine: Machine) -> list[Framework]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda look: look(machine), (_torch, _torch_npu, _paddle, _transformers)))


def _torch(machine: Machine) -> Framework:
    # Without torch_npu, which torch loads by itself and which has its own row.
    return _imported("torch", machine.build_fact("torch", "__version__"), machine)


def _paddle(machine: Machine) -> Framework:
    return _imported("paddle", machine.build_fact("paddle", "full_version"), machine)


def _transformers(machine: Machine) -> Framework:
    found = importlib.metadata.distributions(name="transformers", path=list(machine.import_path))
    version = next((distribution.version for distribution in found), None)
    return Framework("transformers", version, None if version else _absent("transformers"))


def _torch_npu(machine: Machine) -> Framework:
    version, lack = machine.build_fact("torch_npu", "__version__"), npu.torch_npu_lack(machine)
    if not machine.has_package("torch_npu") and lack:
        lack = Lack("not installed", f"on an Ascend node only, {lack.fix}")
    elif not lack and (failure := _import_failure("torch_npu", machine)):
        script = npu.cann_env_script(machine)
        fix = f"source {script}" if script else "install CANN and source its set_env.sh"
        lack = Lack(
            f"does not import, and so breaks `import torch` and torchrun: {failure}",
            f"{fix}; or uninstall torch_npu, or set TORCH_DEVICE_BACKEND_AUTOLOAD=0",
        )
    return Framework("torch_npu", version, lack)


def _imported(name: str, version: str | None, machine: Machine) -> Framework:
    if not machine.has_package(name):
        return Framework(name, None, _absent(name))
    failure = _import_failure(name, machine)
    return Framework(name, version, Lack(f"does not import: {failure}", "reinstall it") if failure else None)


def _absent(name: str) -> Lack:
    return Lack("not installed", install_advice([name]))


def _import_failure(name: str, machine: Machine) -> str | None:
    """The first error, which is the cause of any that follow it."""
    environ = {**machine.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {name}"
    try:
        done = subprocess.run(
            [sys.executable, "-c", code, *machine.import_path],
            env=environ,
            capture_output=True,
            timeout=IMPORT_TIME_LIMIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {IMPORT_TIME_LIMIT_SECONDS} s"
    errors = [
        line for line in done.stderr.decode(errors="replace").splitlines() if "Error: " in line and line[0] != " "
    ]
    return (errors[0][:100] if errors else f"status {done.returncode}") if done.returncode else None
