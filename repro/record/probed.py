"""Reading what the probe saw of a run."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from repro.probe.options import Options
from repro.record.model import Record
from repro.record.probe_output import STEP_LINES, Event, parsed
from repro.record.step_updates import joined_steps


def streams_of(record: Record) -> list[dict[str, Any]]:
    return sorted(record.probe.get("streams", ()), key=lambda stream: (stream["launch"], stream["rank"]))


def main_stream(record: Record) -> dict[str, Any] | None:
    """The first rank of the launch that trained longest."""
    return max(streams_of(record), key=lambda stream: stream["steps"], default=None)


def steps_in(record: Record, stream: dict[str, Any]) -> Iterator[Event]:
    with record.open(stream["file"]) as file:
        yield from joined_steps(filter(None, (parsed(line) for line in file if line.startswith(STEP_LINES))))


def values_in(record: Record, stream: dict[str, Any]) -> Iterator[Event]:
    """Give the first steps of a run with `--probe modules`, each with its `values`."""
    with record.open(stream["file"]) as file:
        yield from takewhile(lambda step: "values" in step, joined_steps(filter(None, map(parsed, file))))


def fingerprint_version(stream: dict[str, Any]) -> int:
    return int(stream.get("fingerprint", 1))


def is_full(record: Record) -> bool:
    return Options(record.probe.get("level", "off")).is_full


def has_fingerprints(record: Record) -> bool:
    """Of every step."""
    return is_full(record) and bool(streams_of(record)) and not record.probe.get("off")


def told(probe: dict[str, Any]) -> str:
    """One line on what it saw, or why it saw nothing."""
    streams = probe.get("streams") or ()
    if probe.get("off"):
        return f"switched itself off: {probe['off'][0]}"
    if not probe.get("processes"):
        return "was loaded by no Python that opened a file of the project, as under `python -I` or in a container"
    if not streams:
        return "saw no step of torch or Paddle"
    return (
        f"saw {max(one['steps'] for one in streams)} step(s) of {streams[0]['framework']} in {len(streams)} process(es)"
    )
