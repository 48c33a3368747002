"""What a launch stands on: its code, packages, hardware and input files."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import repro.probe
from repro.devices.detect import probe
from repro.devices.kinds import CUDA, NPU
from repro.devices.machine import Machine
from repro.errors import ReproError
from repro.launch import interpreter
from repro.launch.argv import plain_name
from repro.launch.job import Job
from repro.launch.paths import inputs, is_path, outputs
from repro.launch.roles import OUTPUTS, Role, role_of
from repro.launch.settings import Setting
from repro.masking.secrets import mask_urls
from repro.plan import Launch
from repro.provenance.code import code_state
from repro.provenance.file_digests import fingerprint
from repro.record.store import Store

MOST_INPUTS = 200
_PYTHON_SECONDS = 20
_ROLE_NAMES = {Role.CONFIG: "config", Role.DATA: "data"}


def survey(
    job: Job, launch: Launch, store: Store, earlier: Mapping[str, Any], number: int = 1
) -> tuple[dict[str, Any], str]:
    """Return it with the uncommitted diff. `earlier` is from the launches before that number."""
    written = [os.path.normpath(job.resolve(one.value)) for one in outputs(job) if not _is_read(one, job)]
    code, diff = (earlier["code"], "") if earlier.get("code") else code_state(job.cwd, written)
    gaps, in_part = (list(earlier.get("coverage", {}).get(name, ())) for name in ("gaps", "in_part"))
    cache = None
    with suppress(OSError):
        cache = store.made("fingerprints")
    prints = dict(earlier.get("inputs", {}))
    for name, role, path in named_files(job, launch):
        if seen := [(key, one) for key, one in prints.items() if one["path"] == path]:
            # The script may have written it anew. The snapshot follows code and configs.
            is_data = role in ("data", "model") and number > 1 and len(prints) < MOST_INPUTS
            if is_data and (now := fingerprint(path, cache)).get("digest") != seen[-1][1].get("digest"):
                prints[f"{seen[0][0]} (launch {number})"] = {"role": role, "path": path, "launch": number, **now}
            continue
        if any(f"{output}/".startswith(f"{path.rstrip('/')}/") for output in (*written, job.cwd)):
            in_part.append(f"the inputs, without {name}, which holds the run's output")
        elif len(prints) >= MOST_INPUTS:
            gaps.append(f"inputs after the first {MOST_INPUTS}")
        else:
            key = next(
                key for n in range(1, MOST_INPUTS + 2) if (key := name if n == 1 else f"{name} ({n})") not in prints
            )
            prints[key] = {"role": role, "path": path, **fingerprint(path, cache)}
    python = (python_facts(job) if job.looks_like_training or not earlier.get("python") else None) or earlier
    parts = {"code": code, **python_parts(python), "inputs": prints}
    if not parts["packages"] and (known := interpreter.python_of(job)) and interpreter.is_plain(known):
        gaps.append(f"the packages of {known}, which did not answer")
    coverage = {"gaps": list(dict.fromkeys(gaps)), "in_part": list(dict.fromkeys(in_part))}
    return {**parts, "hardware": earlier.get("hardware") or hardware(job.environ), "coverage": coverage}, diff


def python_parts(facts: Mapping[str, Any]) -> dict[str, Any]:
    installs = json.loads(mask_urls(json.dumps(facts.get("installs") or {}, indent=1)))
    return {"python": facts.get("python"), "packages": facts.get("packages"), "installs": installs}


def python_facts(job: Job) -> dict[str, Any]:
    answer = interpreter.ask(job, Path(repro.probe.__file__).with_name("packages.py"), None, _PYTHON_SECONDS)
    return answer if isinstance(answer, dict) else {}


def named_files(job: Job, launch: Launch) -> Iterator[tuple[str, str, str]]:
    """Each input's name, role and path."""
    trainer = None if job.is_module else job.trainer
    named = [("script", "code", launch.source), ("trainer", "code", trainer)]
    named += [(_name(given.setting), _ROLE_NAMES.get(given.role, "model"), given.path) for given in inputs(job)]
    named += [(one.name, "data", one.value) for one in launch.env if role_of(one.name) in (Role.DATA, Role.MODEL)]
    named += [(config.label, "config", config.path) for config in job.configs if config.reader != "hydra"]
    for setting in job.settings.effective():
        if _is_read(setting, job):
            files = (item for item in setting.items if is_path(item) and os.path.isfile(job.resolve(item)))
            named += [(_name(setting), "data", item) for item in files]
    for name, role, given in named:
        path = os.path.normpath(job.resolve(given or ""))
        if given:
            # Indexed data is named by the start of two files.
            yield from ((name, role, one) for one in (path, f"{path}.bin", f"{path}.idx") if os.path.exists(one))


def _is_read(setting: Setting, job: Job) -> bool:
    """Whether a file of that name would be an input."""
    if setting.role is Role.CHECKPOINT:
        return os.path.isfile(job.resolve(setting.value))
    return setting.role not in (*OUTPUTS, Role.SCRATCH, Role.LABEL)


def _name(setting: Setting) -> str:
    return plain_name(setting.name) or "argument"


def hardware(environ: Mapping[str, str]) -> dict[str, str]:
    found = {"cpu": processor(), "cpu count": str(len(os.sched_getaffinity(0))), "kernel": platform.release()}
    for kind in (CUDA, NPU):
        with suppress(ReproError):
            if (seen := probe(kind, Machine(environ))).devices:
                names = ", ".join(f"{seen.devices.count(name)} x {name}" for name in dict.fromkeys(seen.devices))
                found |= {f"{kind.name} devices": names, f"{kind.name} driver": seen.driver or "unknown"}
    return found


def processor() -> str:
    """Maths libraries pick their kernels by vendor and instruction set, and a virtual CPU's name tells neither."""
    with open("/proc/cpuinfo") as file:
        info = file.read(1 << 14)
    fields = dict(re.findall(r"(?m)^(model name|model|cpu family|cache size|flags|Features)\s*: (.*)\n", info))
    digest = hashlib.sha256(repr(sorted(fields.items())).encode()).hexdigest()[:8]
    return f"{fields.get('model name', platform.machine())} (features {digest})"
