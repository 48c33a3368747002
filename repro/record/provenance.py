"""What a launch stands on: its code, packages, hardware and input files."""

from __future__ import annotations

import hashlib
import os
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from repro.compat import interpreter
from repro.devices.detect import probe
from repro.devices.kinds import CUDA, NPU
from repro.devices.machine import Machine
from repro.errors import ReproError
from repro.plan import Launch
from repro.plan.job import Job
from repro.plan.paths import config_texts, inputs, outputs, resolve
from repro.record.code import code_state
from repro.record.fingerprints import fingerprint
from repro.record.store import Store

MOST_INPUTS = 200
_PYTHON_SECONDS = 20
_PATH_IN_CONFIG = r"(?m)([\w.]{0,60}(?:data|model|train|vocab)\w{0,60})[\"']? *[:=] *[\"']?([\w./~][^\s\"',#]{0,500})"
_NAMES_AN_INPUT = r"(DATA|DATASET|MODEL)(_(DIR|PATH|FILE))?$"
_WRITTEN = r"(?i)save|out|log|cache|result|resume|hdfs"


def survey(job: Job, launch: Launch, store: Store, earlier: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """And the uncommitted diff. `earlier` is from the run's launches so far, and a trainer's Python replaces theirs."""
    code, diff = (earlier["code"], "") if earlier.get("code") else code_state(job.environ["PWD"])
    cache = None
    with suppress(OSError):
        cache = store.made("fingerprints")
    prints = dict(earlier.get("inputs", {}))
    for name, role, path in named_files(job, launch):
        if len(prints) < MOST_INPUTS and all(known["path"] != path for known in prints.values()):
            key = next(
                key for n in range(1, MOST_INPUTS + 2) if (key := name if n == 1 else f"{name} ({n})") not in prints
            )
            prints[key] = {"role": role, "path": path, **fingerprint(path, cache)}
    python = (python_facts(job) if job.looks_like_training or not earlier.get("python") else None) or earlier
    parts = {"code": code, "python": python.get("python"), "packages": python.get("packages"), "inputs": prints}
    return {**parts, "hardware": earlier.get("hardware") or hardware(job.environ)}, diff


def python_facts(job: Job) -> dict[str, Any]:
    answer = interpreter.ask(job, Path(__file__).with_name("packages.py"), None, _PYTHON_SECONDS)
    return answer if isinstance(answer, dict) else {}


def named_files(job: Job, launch: Launch) -> Iterator[tuple[str, str, str]]:
    """Each input's name, role and path. What the run writes is none."""
    written = [os.path.normpath(resolve(argument.value, job)) for argument in outputs(job)]
    trainer = None if job.is_module else job.trainer
    named = [("script", "code", launch.source), ("trainer", "code", trainer)]
    named += [(given.argument.name, given.role, given.path) for given in inputs(job)]
    named += [(one.name, "data", one.value) for one in launch.env if re.search(_NAMES_AN_INPUT, one.name)]
    known = {given.argument for given in inputs(job)}
    for argument in job.arguments.effective():
        if argument not in known and not re.search(_WRITTEN, argument.name):
            named += [(argument.name, "data", item) for item in argument.items if os.path.isfile(resolve(item, job))]
    positional = job.words[job.arguments_at : next((argument.at for argument in job.arguments), None)]
    named += [("argument", "data", word) for word in positional if os.path.isfile(resolve(word, job))]
    for text in config_texts(job):
        named += [
            (key, "data", value) for key, value in re.findall(_PATH_IN_CONFIG, text) if not re.search(_WRITTEN, key)
        ]
    for name, role, given in named:
        path = os.path.normpath(resolve(given or "", job))
        holds_output = any(f"{output}/".startswith(f"{path.rstrip('/')}/") for output in (*written, job.environ["PWD"]))
        if given and not holds_output:
            # Megatron names its data by the start of two files.
            yield from ((name, role, one) for one in (path, f"{path}.bin", f"{path}.idx") if os.path.exists(one))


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
