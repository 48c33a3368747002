"""Checking any target, many scripts, or the nodes of a job."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from repro.check.report import Verdict
from repro.errors import ReproError
from repro.record.model import Record
from repro.targets.target import target_of
from repro.trace.attempt import NoSandbox
from repro.trace.parallel import map_in_processes
from repro.trace.setup import Setup

MOST_SCRIPTS = 10_000
_SCRIPT_ENDINGS = (".sh", ".bash", ".slurm", ".sbatch")


def check_each(setup: Setup, paths: Sequence[str], static: bool, ignored: frozenset[str]) -> list[Verdict]:
    """Each script of these files and folders, with no arguments."""
    scripts = [script for path in paths for script in scripts_in(setup.cwd, path)]
    if not scripts:
        raise ReproError(f"{', '.join(paths)} holds no script that ends in {', '.join(_SCRIPT_ENDINGS)}")
    setups = [replace(setup, script=script, args=()) for script in scripts]
    check = partial(_check_one_of_many, static=static, ignored=ignored)
    # Checks of the machine would see each other's ports.
    if len(setups) < 4 or not static:
        return list(map(check, setups))
    return map_in_processes(check, setups, min(len(os.sched_getaffinity(0)), 8))


def _check_one_of_many(setup: Setup, static: bool, ignored: frozenset[str]) -> Verdict:
    try:
        return target_of(setup).check(static, ignored)
    except NoSandbox:
        raise
    except ReproError as error:
        return Verdict(setup.script, [], str(error))


def scripts_in(cwd: Path, name: str) -> list[str]:
    """Hidden folders, virtual environments and what git ignores are left out."""
    if not (cwd / name).exists():
        raise ReproError(f"{name} does not exist")
    if not (cwd / name).is_dir():
        return [name]
    found: list[str] = []
    for folder, folders, files in os.walk(cwd / name):
        folders[:] = (
            [] if "pyvenv.cfg" in files else [one for one in folders if one[0] != "." and one != "node_modules"]
        )
        found += (os.path.relpath(f"{folder}/{file}", cwd) for file in files if file.endswith(_SCRIPT_ENDINGS))
        if len(found) > MOST_SCRIPTS:
            raise ReproError(f"{name} holds over {MOST_SCRIPTS:,} scripts, the limit; name a folder inside it")
    with suppress(OSError):
        asked = b"\0".join(map(os.fsencode, found))
        answer = subprocess.run(["git", "check-ignore", "-z", "--stdin"], cwd=cwd, input=asked, capture_output=True)
        # A folder that is ignored as a whole was named on purpose.
        found = list(set(found) - set(os.fsdecode(answer.stdout).split("\0"))) or found
    return sorted(found)


def check_job(records: Sequence[Record], targets: Sequence[tuple[str, Setup]], ignored: frozenset[str]) -> Verdict:
    """Each record and each named target is one node."""
    from repro.check.nodes import Node, check_nodes
    from repro.provenance.code import code_version

    nodes = [
        Node(one.id, one.plan, code_version(one.provenance["code"]), one.provenance["packages"]) for one in records
    ]
    names = [name for name, _ in targets]
    for number, (name, setup) in enumerate(targets, 1):
        nodes.append(Node(name if names.count(name) == 1 else f"{name} ({number})", target_of(setup).plan()))
    for node in nodes:
        if not node.plan.launches:
            raise ReproError(f"{node.name} launches nothing")
    return Verdict("the nodes", [finding for finding in check_nodes(nodes) if finding.code not in ignored])
