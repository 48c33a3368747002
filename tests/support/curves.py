"""Golden loss curves: plain text, with the stack that made them."""

import hashlib
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import NamedTuple

# The most that a step's loss may differ on another stack: an absolute part, and a share of the golden loss.
FLOAT32_TOLERANCE = (0.001, 0.005)
MIXED_PRECISION_TOLERANCE = (0.03, 0.15)
_PACKAGES = {
    "torch": ("torch", "torch_npu", "transformers", "numpy"),
    "paddle": ("paddlepaddle", "paddlepaddle-gpu", "numpy"),
}


class Curve(NamedTuple):
    stack: dict
    losses: list


def this_stack(framework, device, card=None):
    installed = {
        dist.name.replace("torch-npu", "torch_npu"): dist.version for dist in importlib.metadata.distributions()
    }
    versions = {name: installed[name] for name in _PACKAGES[framework] if name in installed}
    return {"device": device, "hardware": card or _processor(), "python": platform.python_version(), **versions}


def _processor():
    """Maths libraries pick their kernels by vendor and instruction set, and a virtual CPU's name tells neither."""
    info = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"(?m)^(model name|model|cpu family|cache size|flags|Features)\s*: (.*)$", info))
    digest = hashlib.sha256(repr(sorted(fields.items())).encode()).hexdigest()[:8]
    return f"{fields.get('model name', platform.machine())} (features {digest})"


def write(path, curve):
    header = [f"# {name}: {value}" for name, value in {"format": 1, **curve.stack}.items()]
    path.write_text("\n".join([*header, *(f"{step} {loss!r}" for step, loss in enumerate(curve.losses, 1))]) + "\n")


def read(path):
    lines = path.read_text().splitlines()
    stack = dict(line[2:].split(": ", 1) for line in lines if line.startswith("#"))
    assert stack.pop("format") == "1"
    return Curve(stack, [float(line.split()[1]) for line in lines if not line.startswith("#")])


def assert_close(losses, expected, tolerance):
    assert len(losses) == len(expected) > 0, f"{len(losses)} steps, not {len(expected)}"
    absolute, share = tolerance
    for step, (loss, wanted) in enumerate(zip(losses, expected, strict=True), 1):
        assert abs(loss - wanted) <= absolute + share * wanted, (
            f"step {step}: loss {loss}, not {wanted} (tolerance {tolerance})"
        )


def tolerance_on(device):
    return FLOAT32_TOLERANCE if device == "cpu" else MIXED_PRECISION_TOLERANCE


def assert_matches(curve, golden):
    assert_close(
        curve.losses, golden.losses, (0, 0) if curve.stack == golden.stack else tolerance_on(curve.stack["device"])
    )
