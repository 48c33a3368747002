"""Faults of the paths that a launch names: missing-input, output-not-writable and disk-full."""

from __future__ import annotations

import os
import shutil
from collections.abc import Container, Iterator

from repro.check.findings import Finding, found
from repro.launch.job import Job
from repro.launch.paths import Input, inputs, is_declared, is_in_use, outputs
from repro.launch.roles import FOLDERS, Role, words_of

LEAST_FREE_BYTES = 1 << 30


def missing_inputs(job: Job, made: Container[str]) -> Iterator[Finding]:
    # To another program, the same flags may name what it is to write.
    if job.prepares:
        return
    written = {os.path.normpath(job.resolve(setting.value)) for setting in outputs(job)}
    every = [given for given in inputs(job) if is_in_use(given.setting, job)]
    has_root = any(given.role is Role.DATA and os.path.isdir(job.resolve(given.path)) for given in every)
    for given in every:
        path = job.resolve(given.path)
        # A trainer may resume from the folder that it saves to.
        if not given.is_surely_local or path in made or os.path.normpath(path) in written or _exists(given, job):
            continue
        is_sure = _is_needed(given, job, has_root)
        yield found(
            "missing-input",
            f"{given.setting.spelling or 'an argument'} names {given.path}, which does not exist",
            given.setting,
            is_sure=is_sure,
            consequence=None if is_sure else "unless the trainer fetches it or can do without, it fails after start-up",
        )


def _exists(given: Input, job: Job) -> bool:
    path, config = job.resolve(given.path), given.setting.config
    beside = [os.path.join(os.path.dirname(config.path), given.path)] if config else []
    # Indexed data is named by the start of two files.
    return job.files.has(os.path.normpath(path)) or any(map(os.path.exists, (path, f"{path}.idx", *beside)))


def _is_needed(given: Input, job: Job, has_root: bool) -> bool:
    """A trainer may download into a data folder, or look for a bare name in a folder that another setting gives."""
    if given.setting is job.setting("config"):
        return True
    is_placed = given.path.startswith(("/", ".", "~")) or not has_root
    return is_declared(given.setting, job) and (given.role is Role.MODEL or (given.is_file and is_placed))


def output_faults(job: Job) -> Iterator[Finding]:
    for setting in (one for one in outputs(job) if is_in_use(one, job) or one.role is Role.OUTPUT):
        folder = os.path.normpath(job.resolve(setting.value))
        # An output that exists may be a file; anything above it must be a folder.
        if os.path.exists(folder) and not os.path.isdir(folder) and words_of(setting.name)[-1] not in FOLDERS:
            continue
        while not os.path.exists(folder) and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        named = f"{setting.spelling} is {setting.value}, and {folder}"
        is_sure = job.is_recognised and setting.role is Role.OUTPUT and not setting.is_from_hydra
        if not os.path.isdir(folder):
            yield found("output-not-writable", f"{named} is not a folder", setting, is_sure=is_sure)
        elif not os.access(folder, os.W_OK | os.X_OK) or folder.split("/")[1] in ("proc", "sys"):
            yield found("output-not-writable", f"{named} is not writable", setting, is_sure=is_sure)
        elif (usage := shutil.disk_usage(folder)).total and usage.free < LEAST_FREE_BYTES:
            yield found("disk-full", f"{named} has only {usage.free >> 20} MiB free", setting)
