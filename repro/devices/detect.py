"""Whether a framework can train on a kind of device here."""

from __future__ import annotations

from repro.devices import cuda, npu
from repro.devices.kinds import CPU, CUDA, NPU, DeviceKind
from repro.devices.machine import Availability, Machine


def probe(kind: DeviceKind, machine: Machine, framework: str | None = None) -> Availability:
    """`framework` is "torch" or "paddle"; without one, only hardware and drivers are judged."""
    if kind is CPU:
        return Availability(("CPU",))
    return cuda.probe(machine, framework) if kind is CUDA else npu.probe(machine, framework)


def best_device(machine: Machine, framework: str) -> tuple[DeviceKind, Availability, list[str]]:
    """The first usable accelerator, else the CPU; and why each accelerator that is present was passed over."""
    passed_over: list[str] = []
    for kind in (CUDA, NPU):
        found = probe(kind, machine, framework)
        if not found.lack:
            return kind, found, passed_over
        if found.devices:
            passed_over.append(f"not using {kind.name}: {found.lack}")
    return CPU, probe(CPU, machine), passed_over
