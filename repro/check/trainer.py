"""Faults of the installed trainer: missing-trainer, framework-broken and unknown-key."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from repro.check.findings import Finding, found
from repro.compat import interpreter
from repro.compat.programs import find_program
from repro.plan.arguments import is_key
from repro.plan.job import Job
from repro.plan.paths import resolve

ANSWER_SECONDS = 120
_READ_BYTES = 1 << 20


def ask(job: Job, *question: object) -> Any:
    return interpreter.ask(job, Path(__file__).with_name("in_trainer_python.py"), question, ANSWER_SECONDS)


def missing_script(job: Job, made: Container[str]) -> Iterator[Finding]:
    trainer = job.trainer or ""
    path = resolve(trainer, job)
    if trainer.endswith(".py") and not job.is_module and not os.path.exists(path) and path not in made:
        where = "" if os.path.isabs(trainer) else f" in {job.environ['PWD']}"
        yield found("missing-trainer", f"there is no {trainer}{where}", trainer)


def installed_trainer(job: Job) -> Iterator[Finding]:
    """It starts the trainer's Python, so it is too slow for every launch."""
    program = job.words[job.program_at]
    if not find_program(program, job.environ, Path(job.environ["PWD"])):
        yield found("missing-trainer", f"{program} is not on PATH", fix="activate the environment that has it")
        return
    path = resolve(job.trainer or "", job)
    if job.is_module and (answer := ask(job, "module_file", job.trainer)) and (path := answer["file"]) is None:
        yield found("missing-trainer", f"{interpreter.python_of(job)} has no module {job.trainer}", job.trainer)
    source = _start_of(path)
    imported = re.search(r"(?m)^(?:import|from) (torch|paddle)\b", source)
    framework = imported[1] if imported else job.facts.framework
    if framework and (answer := ask(job, "import_failure", framework)) and answer["failure"]:
        yield found(
            "framework-broken", f"{framework} does not import in {interpreter.python_of(job)}: {answer['failure']}"
        )
    if "hydra.main(" in source and not job.arguments.find("--config-path", "--config-dir", "-cp", "-cd"):
        overrides = list(filter(is_key, job.words[job.arguments_at :]))
        unknown = ask(job, "unknown_keys", path, job.arguments.text("--config-name", "-cn"), overrides)
        for key, close in (unknown or {}).items():
            fix = close and f"did you mean {close}?"
            yield found("unknown-key", f"the config of {job.trainer} has no key {key}", key, fix=fix)


def _start_of(path: str | None) -> str:
    if not path or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(_READ_BYTES)
