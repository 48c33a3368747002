"""Finding Ascend NPUs. Importing torch_npu without CANN breaks torch, so only files are read."""

from __future__ import annotations

import re
from pathlib import Path

from repro.devices.kinds import NPU
from repro.devices.machine import Availability, Lack, Machine
from repro.devices.visible import visible_ids

_HUAWEI, _ACCELERATOR_CLASSES = "0x19e5", ("0x1200",)
_BUS_ID = re.compile(r"\b[0-9A-Fa-f]{4}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-9]\b")


def probe(machine: Machine, framework: str | None) -> Availability:
    chips = [node for node in machine.root.glob("dev/davinci*") if re.fullmatch(r"davinci[0-9]+", node.name)]
    if not chips and not machine.has_pci_device(_HUAWEI, _ACCELERATOR_CLASSES):
        return Availability(lack=Lack("no chip: this machine has no /dev/davinci<N>", "use an Ascend node"))
    listing = machine.output_of("npu-smi", "info") or ""
    info = machine.read(machine.root / "usr/local/Ascend/driver/version.info")
    driver = re.search(r"Version[=:]\s*([\w.]+)", info + listing)
    if not chips or not driver:
        fix = "install Ascend's driver, or mount it and the chips into the container"
        return Availability(lack=Lack("no driver: an Ascend chip is present, but its driver does not answer", fix))

    names = _chip_names(listing) or ["Ascend NPU"] * len(chips)
    ids = visible_ids(NPU, machine.environ)
    if ids is not None:
        numbers = [int(name) for name in ids if name.isdigit()]
        if not numbers or numbers != sorted(numbers) or numbers[-1] >= len(names):
            hidden = f"the visible-device list {','.join(ids)!r} gives no NPU"
            return Availability((), driver[1], Lack(hidden, f"list ascending ids below {len(names)}"))
        names = [names[number] for number in numbers]
    return Availability(tuple(names), driver[1], _software_lack(machine, framework))


def cann_env_script(machine: Machine) -> Path | None:
    for folder in ("ascend-toolkit", "cann"):
        script = machine.root / "usr/local/Ascend" / folder / "set_env.sh"
        if script.is_file():
            return script
    return None


def cann_is_loaded(machine: Machine) -> bool:
    folders = filter(None, machine.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return any(Path(folder, "libhccl.so").exists() for folder in folders)


def torch_npu_lack(machine: Machine) -> Lack | None:
    torch, torch_npu = (_release(machine.build_fact(name, "__version__")) for name in ("torch", "torch_npu"))
    fix = f"pip install torch_npu=={torch}" if torch else "install torch, and torch_npu of the same version"
    if not machine.has_package("torch_npu"):
        return Lack("torch_npu is not installed", fix)
    if torch != torch_npu:
        return Lack(f"torch_npu {torch_npu} does not match torch {torch or '(not installed)'}", fix)
    if machine.build_fact("torch", "cuda") and _refuses_other_builds(machine, torch_npu or "0"):
        fix = f"install the CPU build of torch {torch}, from PyTorch's own index; on x86_64, PyPI's is for CUDA"
        return Lack(f"torch_npu {torch_npu} does not load beside a CUDA build of torch", fix)
    return None


def _refuses_other_builds(machine: Machine, release: str) -> bool:
    is_recent = tuple(map(int, release.split("."))) >= (2, 14)
    return is_recent or "Two accelerators cannot be used" in machine.source_of("torch_npu")


def _software_lack(machine: Machine, framework: str | None) -> Lack | None:
    if framework == "paddle":
        return Lack("Paddle's wheels have no Ascend support", "use --device cpu")
    if not cann_is_loaded(machine) and not cann_env_script(machine):
        return Lack("no CANN: no set_env.sh under /usr/local/Ascend", "install the toolkit, or source its set_env.sh")
    return torch_npu_lack(machine) if framework == "torch" else None


def _chip_names(listing: str) -> list[str]:
    """`npu-smi info` gives each chip two rows: one with its name, then one with its bus id."""
    rows = listing.splitlines()
    name_rows = (rows[index - 1] for index, row in enumerate(rows) if index and _BUS_ID.search(row))
    return [" ".join(re.findall(r"^\|\s*\d+\s+(\S+)", row)) or "Ascend NPU" for row in name_rows]


def _release(version: str | None) -> str | None:
    match = re.match(r"\d+\.\d+\.\d+", version or "")
    return match[0] if match else None
