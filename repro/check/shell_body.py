"""Faults inside the text of a launch's `bash -c`, which a trace does not run: lost-arguments and hidden-exit-status."""

from __future__ import annotations

from collections.abc import Iterator

from repro.check.findings import Finding, found
from repro.launch.job import Job


def body_faults(job: Job) -> Iterator[Finding]:
    body = job.command.body
    if body and body.lost_flag:
        name = body.lost_flag.partition("=")[0]
        yield found(
            "lost-arguments", f"inside `bash -c`, {name} starts a new command, so it and all after it are lost", name
        )
    elif body and body.hides_status:
        message = f"if {job.command.name} fails, its `bash -c` still ends with status 0"
        yield found("hidden-exit-status", message, fix="start that text with `set -eo pipefail`")
