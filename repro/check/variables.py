"""Faults of the variables that libraries read: env-typo, device-order and value-range."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from repro.check.findings import WARNING, Finding, found
from repro.compat.numbers import as_number
from repro.launch.job import Job

# Launchers read these, and scripts use the same names for their own variables.
LAUNCHER_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "NPROC_PER_NODE", "NODE_RANK", "NNODES")
_MIX_UPS = {"NPU_VISIBLE_DEVICES": "ASCEND_RT_VISIBLE_DEVICES", "GPU_VISIBLE_DEVICES": "CUDA_VISIBLE_DEVICES"}
_NAMING_A_DEVICE = (
    "trainer.device",
    "--device",
    "--backend",
    "--dist-backend",
    "--distributed-backend",
    "--ddp-backend",
)
_FOR_CUDA_AND_NPU = (
    ("CUDA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"),
    ("NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME"),
)
_RANGES = {
    "HCCL_CONNECT_TIMEOUT": (120, 7200),
    "HCCL_EXEC_TIMEOUT": (0, 2**31 - 1),
    "HCCL_IF_BASE_PORT": (1024, 65520),
    "ASCEND_GLOBAL_LOG_LEVEL": (0, 4),
}
_OLDER_CHIPS_EXEC_TIMEOUT = 17340


@cache
def library_variables() -> frozenset[str]:
    names, start = set(), ""
    for line in Path(__file__).with_name("variables.txt").read_text().splitlines()[1:]:
        if line.startswith("["):
            start = line[1:-1]
        else:
            names |= {start + rest for rest in line.split()}
    return frozenset(names)


def typos(names: Iterable[str], own: Container[str] = ()) -> Iterator[Finding]:
    """`own` are the names that the script itself reads."""
    for name in names:
        if name not in own and (meant := meant_variable(name)):
            yield found("env-typo", f"{name} is not a known variable, but {meant} is", name, fix=f"write {meant}")


def meant_variable(name: str) -> str | None:
    known = library_variables()
    if name in known or name in LAUNCHER_VARIABLES or len(name) < 9:
        return None
    candidates = _squashed_names()
    squashed = _squashed(name)
    if meant := _MIX_UPS.get(name) or candidates.get(squashed):
        return meant
    # Short names differ by design, as NCCL_IB_SL and NCCL_IB_TC do.
    allowed, letters = (1 if len(squashed) < 15 else 2), set(squashed)
    close = [
        (distance, meant)
        for other, meant in candidates.items()
        if abs(len(other) - len(squashed)) <= allowed
        and len(letters.symmetric_difference(other)) <= 2 * allowed
        and (distance := _distance(squashed, other, allowed)) <= allowed
        and not _is_sibling(name.upper().split("_"), meant.upper().split("_"))
    ]
    parts = sorted(name.upper().split("_"))
    return (
        min(close)[1]
        if close
        else next((n for n in known if len(n) == len(name) and sorted(n.split("_")) == parts), None)
    )


def _squashed(name: str) -> str:
    return name.replace("_", "").upper()


@cache
def _squashed_names() -> dict[str, str]:
    return {_squashed(name): name for name in (*sorted(library_variables()), *LAUNCHER_VARIABLES[:3])}


def _is_sibling(parts: list[str], known: list[str]) -> bool:
    """Another library's or device's name for the same setting, or a numbered copy of it."""
    differing = [(a, b) for a, b in zip(parts, known, strict=False) if a != b]
    if len(parts) != len(known) or len(differing) != 1:
        return parts[: len(known)] == known
    a, b = differing[0]
    is_family = any(
        re.fullmatch(pattern, a) and re.fullmatch(pattern, b) for pattern in (".CCL", ".[PL]US?", "M..", "..")
    )
    return a.rstrip("0123456789") == b or (is_family and len(a) == len(b) and sorted(a) != sorted(b))


def _distance(a: str, b: str, limit: int) -> int:
    """Edits, where swapping two neighbours is one. Any result above `limit` only means too many."""
    same = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[same:], b[same:]
    if not a or not b or not limit:
        return max(len(a), len(b))
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:]), *([(a[2:], b[2:])] if a[:2] == b[1::-1] else [])]
    return 1 + min(_distance(x, y, limit - 1) for x, y in rests)


def of_another_device(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    """The reverse is no fault, since verl and `transfer_to_npu` turn a setting of "cuda" into the NPU."""
    is_on_an_npu = any(job.settings.text(name) in ("npu", "hccl") for name in _NAMING_A_DEVICE)
    for ignored, read in _FOR_CUDA_AND_NPU if is_on_an_npu else ():
        if variables.get(ignored) and read not in variables and read not in job.environ:
            yield found(
                "devices-ignored",
                f"the launch trains on an NPU, which ignores {ignored}",
                ignored,
                consequence="the setting has no effect",
                fix=f"set {read}",
            )


def bad_values(variables: Mapping[str, str]) -> Iterator[Finding]:
    name = "ASCEND_RT_VISIBLE_DEVICES"
    ids = [number for entry in variables.get(name, "").split(",") if (number := as_number(entry)) is not None]
    if ids != sorted(set(ids)):
        fix = f"write {','.join(map(str, sorted(set(ids))))}"
        yield found("device-order", f"{name}={variables[name]} does not ascend", name, fix=fix)
    for name, (lowest, highest) in _RANGES.items():
        text, number = variables.get(name), as_number(variables.get(name))
        if text and "$" not in text and (number is None or not lowest <= number <= highest):
            # A wrong log level cannot be shown to stop a run.
            is_sure, consequence = (False, "it logs at another level than you meant") if "LOG" in name else (True, None)
            wanted = f"from {lowest}" + (f" to {highest}" if highest < 2**31 - 1 else " up")
            yield found(
                "value-range",
                f"{name}={text} is not a whole number {wanted}",
                name,
                is_sure=is_sure,
                consequence=consequence,
            )
        elif name == "HCCL_EXEC_TIMEOUT" and number and number > _OLDER_CHIPS_EXEC_TIMEOUT:
            message = f"{name}={text} is over {_OLDER_CHIPS_EXEC_TIMEOUT}, the most that older chips take"
            yield found("value-range", message, name, severity=WARNING, consequence="HCCL refuses to start on those")
