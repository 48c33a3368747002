"""A golden of a training as plain text: a header, a step and a loss on each line, and then lines of JSON."""

from __future__ import annotations

import json
import re
from pathlib import Path

from repro.analysis.golden import Curve, GoldenStep, GoldenTensor
from repro.compat.files import read_limited
from repro.errors import ReproError
from repro.metrics.points import Point
from repro.probe.schema import as_document
from repro.record.decoding import decoded

# A golden with only losses keeps the first.
FORMATS = ("1", "2")
SIZE_LIMIT_BYTES = 64 << 20


def write_curve(path: Path, curve: Curve) -> None:
    source = {"source": "probe"} if curve.source == "probe" else {}
    header = {"format": FORMATS[bool(curve.steps)], **source, **curve.stack}
    lines = [f"# {name}: {value}" for name, value in header.items()]
    lines += (f"{point.step} {point.value!r}" for point in curve.points)
    lines += (json.dumps(as_document(one)) for one in (*curve.tensors, *curve.steps))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")
    except OSError as error:
        raise ReproError(f"cannot write {path}: {error.strerror}", 2) from None


def read_curve(path: Path) -> Curve:
    stack, points, tensors, steps = {}, [], [], []
    for number, line in enumerate(read_limited(path, SIZE_LIMIT_BYTES).decode("utf-8-sig", "replace").splitlines(), 1):
        try:
            if header := re.fullmatch(r"\s*#\s*([\w-]+):\s*(.*?)\s*", line):
                stack[header[1].lower()] = header[2]
            elif line.lstrip().startswith("{") and "tensor" in (document := json.loads(line)):
                tensors.append(decoded(GoldenTensor, document))
            elif line.lstrip().startswith("{"):
                steps.append(decoded(GoldenStep, json.loads(line)))
            elif line.strip() and not line.lstrip().startswith("#"):
                step, loss = line.split()
                points.append(Point(int(step), repr(float(loss))))
        except (ValueError, RecursionError):
            raise ReproError(
                f"{path}:{number}: a golden curve has a step and a loss on each line, or its JSON", 2
            ) from None
    version = stack.pop("format", None)
    if version and points and version not in FORMATS:
        raise ReproError(f"{path} has format {version}, and this repro reads up to {FORMATS[-1]}; upgrade it", 2)
    if not (version and points):
        raise ReproError(f"{path} is not a golden curve", 2)
    source = stack.pop("source", "log")
    return Curve(stack, points, source, tensors, steps)
