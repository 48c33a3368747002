"""All that is shown of one run, as plain data."""

from __future__ import annotations

from io import BytesIO
from typing import Any

from repro.diagnose.failure import first_error
from repro.masking.stored_log import without_tokens
from repro.plan import ConfigFile
from repro.plan.json_form import config_document
from repro.probe.schema import as_document
from repro.record.model import Run
from repro.record.snapshot import Snapshot

LOG_END_LINES = 10


def details_of(run: Run) -> dict[str, Any]:
    has_failed = run.summary["status"] not in ("succeeded", "running", "stopped")
    error = first_error(run) if has_failed else None
    return {
        **run.summary,
        **run.first.provenance,
        "configs": [config_document(config) for config in _configs(run)],
        "probe": as_document(run.first.probe, True) if run.first.has("probe.json") else None,
        "probe_saw": run.first.probe.seen,
        "snapshot": snapshot.document if (snapshot := Snapshot.of(run.first)) else None,
        "trackers": [as_document(tracker, True) for node in run.nodes for tracker in node.probe.trackers],
        "folder": str(run.first.folder),
        "error": error and error._asdict(),
        "log_end": log_end(run, LOG_END_LINES),
    }


def _configs(run: Run) -> list[ConfigFile]:
    """Each once, also where several launches read it."""
    return list(dict.fromkeys(config for launch in run.first.plan.launches for config in launch.configs or ()))


def log_end(run: Run, count: int) -> list[str]:
    """Of a progress bar, only its last state."""
    end = b"".join(without_tokens(BytesIO(run.first.log_tail(1 << 16)[1])))
    lines = end.decode(errors="replace").rstrip().split("\n")
    return [line.rstrip("\r").rpartition("\r")[2][:1000] for line in lines[-count:] if line.strip()]
