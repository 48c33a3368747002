"""Finding NVIDIA GPUs."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from repro.devices.kinds import CUDA
from repro.devices.machine import Availability, Lack, Machine
from repro.devices.visible import visible_ids

_NVIDIA, _DISPLAY_CLASSES = "0x10de", ("0x0300", "0x0302")
# paddlepaddle-gpu 2.6.2 does not list its architectures. Its binary has these, and no PTX.
_PADDLE_2_ARCHITECTURES = (61, 70, 75, 80, 86)
# By CUDA's major version.
_LEAST_DRIVERS = {11: 450, 12: 525, 13: 580}


class _Card(NamedTuple):
    uuid: str
    name: str
    capability: str
    driver: str


def probe(machine: Machine, framework: str | None) -> Availability:
    cards = _cards(machine)
    if not cards:
        if machine.has_pci_device(_NVIDIA, _DISPLAY_CLASSES):
            fix = "install NVIDIA's driver, or start the container with --gpus"
            return Availability(lack=Lack("no driver: a GPU is on the bus, but nvidia-smi does not list it", fix))
        return Availability(lack=Lack("no chip: this machine has no NVIDIA GPU", "use a GPU node"))

    driver, visible = cards[0].driver, _visible(cards, machine)
    names = tuple(card.name for card in visible)
    if not visible:
        hidden = f"CUDA_VISIBLE_DEVICES={machine.environ['CUDA_VISIBLE_DEVICES']!r} hides every GPU"
        return Availability((), driver, Lack(hidden, f"unset it, or list ids below {len(cards)}"))
    if framework == "torch" and not machine.build_fact("torch", "cuda"):
        return Availability(names, driver, Lack("no CUDA build of torch is installed", "install one"))
    if framework == "torch" and (lack := _torch_build_lack(visible, machine)):
        return Availability(names, driver, lack)
    if framework == "paddle":
        if not machine.build_fact("paddle", "cuda_version"):
            fix = "install paddlepaddle-gpu in place of paddlepaddle"
            return Availability(names, driver, Lack("no CUDA build of Paddle is installed", fix))
        if lack := _paddle_card_lack(visible[0], machine):
            return Availability(names, driver, lack, unsupported_card=True)
    return Availability(names, driver)


def _cards(machine: Machine) -> list[_Card]:
    # Driver 470 and older reject `compute_cap`.
    for fields in ("uuid,name,compute_cap,driver_version", "uuid,name,driver_version"):
        listing = machine.output_of("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader")
        rows = [row for line in (listing or "").splitlines() if len(row := line.split(", ")) == fields.count(",") + 1]
        if rows:
            return [_Card(row[0], row[1], "".join(row[2:-1]), row[-1]) for row in rows]
    return []


def _numbers(version: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", version or "")[:2]))


def _torch_build_lack(cards: list[_Card], machine: Machine) -> Lack | None:
    name = machine.build_fact("torch", "cuda")
    if not (cuda := _numbers(name)):
        return None
    for card in cards:
        capability, built = _numbers(card.capability), f"this torch is built for CUDA {name}"
        sm = f"{card.name} (sm_{card.capability.replace('.', '')})"
        if capability and capability < (7, 5) and cuda >= (12, 9):
            return Lack(f"{built}, and has no kernels for the {sm}", "install its build for CUDA 12.6")
        if capability >= (10, 0) and cuda < (12, 8):
            return Lack(f"{built}, and has no kernels for the {sm}", "install a build for CUDA 12.8 or newer")
    driver, least = _numbers(cards[0].driver)[:1], _LEAST_DRIVERS.get(cuda[0], 0)
    if driver and driver[0] < least and not _has_forward_compatibility(machine):
        usable = max((major for major, needed in _LEAST_DRIVERS.items() if needed <= driver[0]), default=None)
        fix = f"install a build of torch for CUDA {usable}, or upgrade the driver" if usable else "upgrade the driver"
        return Lack(f"this torch is built for CUDA {name}, which needs driver {least}, not {cards[0].driver}", fix)
    return None


def _has_forward_compatibility(machine: Machine) -> bool:
    """NVIDIA's `cuda-compat` package, which its containers have, lets an older driver serve."""
    listed = (folder for folder in machine.environ.get("LD_LIBRARY_PATH", "").split(":") if "compat" in folder)
    folders = [*map(Path, listed), machine.root / "usr/local/cuda/compat/lib"]
    return any((folder / "libcuda.so.1").exists() for folder in folders)


def _visible(cards: list[_Card], machine: Machine) -> list[_Card]:
    if "CUDA_VISIBLE_DEVICES" not in machine.environ:
        return cards
    visible = []
    for name in visible_ids(CUDA, machine.environ) or ():
        matches = [card for index, card in enumerate(cards) if name == str(index) or card.uuid.startswith(name)]
        if name.startswith("MIG-"):
            matches = cards[:1]
        if not matches:
            break
        visible.append(matches[0])
    return visible


def _paddle_card_lack(card: _Card, machine: Machine) -> Lack | None:
    listed = re.findall(r"\d+", machine.build_fact("paddle", "compiled_cuda_archs") or "")
    is_paddle_2 = (machine.build_fact("paddle", "full_version") or "").startswith("2.")
    built_for = tuple(map(int, listed)) or (_PADDLE_2_ARCHITECTURES if is_paddle_2 else ())
    digits = card.capability.replace(".", "")
    # Machine code runs on later minor versions of its own generation.
    if (
        not built_for
        or not digits.isdigit()
        or any(b // 10 == int(digits) // 10 and b <= int(digits) for b in built_for)
    ):
        return None
    return Lack(
        f"Paddle is built for sm_{min(built_for)} to sm_{max(built_for)}, not the {card.name} (sm_{digits})",
        "install a build for this card from Paddle's own index",
    )
