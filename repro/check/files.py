"""Faults of the paths that a launch names: missing-input, output-not-writable and disk-full."""

from __future__ import annotations

import os
import shutil
from collections.abc import Container, Iterator

from repro.check.findings import ERROR, WARNING, Finding, found
from repro.plan.job import Job
from repro.plan.paths import Input, inputs, outputs, resolve

LEAST_FREE_BYTES = 1 << 30


def missing_inputs(job: Job, made: Container[str], before_launch: bool) -> Iterator[Finding]:
    # To another program, the same flags may name what it is to write.
    if job.prepares:
        return
    written = {os.path.normpath(resolve(argument.value, job)) for argument in outputs(job)}
    for given in inputs(job):
        path, name = resolve(given.path, job), given.argument.spelling
        # Megatron names its data by the start of two files, and resumes from the folder that it saves to.
        if (
            not given.is_surely_local
            or path in made
            or any(map(os.path.exists, (path, f"{path}.idx")))
            or os.path.normpath(path) in written
        ):
            continue
        is_sure = _is_needed(given, job) and (job.looks_like_training or not before_launch)
        yield found(
            "missing-input",
            f"{name} names {given.path}, which does not exist",
            name,
            severity=ERROR if is_sure else WARNING,
            consequence=None if is_sure else "unless the trainer fetches it or can do without, it fails after start-up",
        )


def _is_needed(given: Input, job: Job) -> bool:
    """A trainer may download into a data folder, look for a bare name elsewhere, or start afresh with no checkpoint."""
    name = given.argument.name
    if name in ("--load", "--resume-from-checkpoint") or (given.role == "config" and "/" not in given.path):
        return False
    # A file's name may count from a folder that another flag gives.
    has_root = any(other.role == "data" and os.path.isdir(resolve(other.path, job)) for other in inputs(job))
    return given.role == "model" or (given.is_file and (given.path.startswith(("/", ".", "~")) or not has_root))


def output_faults(job: Job) -> Iterator[Finding]:
    for argument in outputs(job):
        folder = os.path.normpath(resolve(argument.value, job))
        # An output that exists may be a file; anything above it must be a folder.
        if os.path.exists(folder) and not os.path.isdir(folder) and not argument.name.endswith(("dir", "folder")):
            continue
        while not os.path.exists(folder) and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        named = f"{argument.spelling} is {argument.value}, and {folder}"
        if not os.path.isdir(folder):
            yield found("output-not-writable", f"{named} is not a folder", argument.spelling)
        elif not os.access(folder, os.W_OK | os.X_OK) or folder.split("/")[1] in ("proc", "sys"):
            yield found("output-not-writable", f"{named} is not writable", argument.spelling)
        elif (usage := shutil.disk_usage(folder)).total and usage.free < LEAST_FREE_BYTES:
            yield found("disk-full", f"{named} has only {usage.free >> 20} MiB free", argument.spelling)
