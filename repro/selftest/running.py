"""Making each check of a selftest, in a folder of its own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from repro.devices.kinds import CPU, KINDS
from repro.devices.machine import Machine
from repro.devices.visible import visible_ids
from repro.selftest.checks import command_for, obstacle_to

# A run that is silent for so long has hung, and its stacks go into the result.
_STALL_SECONDS, _MOST_AT_ONCE = 300, 4
_CHECKS = ("golden", "training", "versus-cpu")
# What a selftest calls each test of `repro test`.
_NAMES = {"trains": "trains", "repeats": "determinism", "resumes": "resume"}


class Result(NamedTuple):
    recipe: str
    check: str
    # passed, failed, not-run, or unsupported where the framework has no build for the device.
    outcome: str
    message: str


def results_of(recipes: Sequence[str], device: str, machine: Machine, folder: Path) -> Iterator[Result]:
    """Each check leaves its log, its JSON and its runs under `folder/RECIPE/CHECK`."""
    obstacles = {recipe: obstacle_to(recipe, device, machine) for recipe in recipes}
    for recipe, obstacle in obstacles.items():
        if obstacle:
            yield Result(recipe, "all", "unsupported" if obstacle.is_unsupported else "not-run", obstacle.told)
    kind, environ = KINDS[device], machine.environ
    selection = {} if kind is CPU else {str(kind.visible_variable): (visible_ids(kind, environ) or ["0"])[0]}

    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE) if kind is CPU else 1)
    try:
        usable = [recipe for recipe in recipes if not obstacles[recipe]]
        for future in [
            pool.submit(_checked, recipe, check, device, selection, environ, folder)
            for recipe in usable
            for check in _CHECKS
        ]:
            yield from future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _checked(
    recipe: str, check: str, device: str, selection: Mapping[str, str], environ: Mapping[str, str], top: Path
) -> list[Result]:
    command, arguments = command_for(check, recipe, device, selection)
    (work := top / recipe / check / "work").mkdir(parents=True)
    options = ["--format=json", f"--stall-timeout={_STALL_SECONDS}"]
    with (work.parent / "log.txt").open("wb") as log:
        done = subprocess.run(
            [sys.executable, "-m", "repro", command, *options, *arguments],
            cwd=work,
            env={**environ, "REPRO_HOME": str(work / ".repro")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
        )
    if not done.stdout:
        last = (work.parent / "log.txt").read_text(errors="replace").splitlines()[-1:]
        return [Result(recipe, check, "failed", "".join(last) or f"repro ended with status {done.returncode}")]
    (work.parent / f"{command}.json").write_bytes(done.stdout)
    found = json.loads(done.stdout)
    if command == "verify":
        return [
            Result(
                recipe,
                check,
                "failed" if done.returncode else "passed",
                "; ".join([found["message"], *found["causes"]]),
            )
        ]
    # Each smoke trainer can be judged, so a test that is not has failed.
    return [
        Result(
            recipe,
            _NAMES[one["name"]],
            "passed" if one["status"] == "passed" else "failed",
            one["message"].replace("\n", "; "),
        )
        for one in found["tests"]
    ]
