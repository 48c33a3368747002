"""Faults of the installed trainer: missing-trainer, framework-broken and unknown-key."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from repro.check.findings import Finding, found
from repro.compat.programs import find_program
from repro.launch import interpreter
from repro.launch.job import Job
from repro.launch.source import Source

ANSWER_SECONDS = 120


def ask(job: Job, *question: object) -> Any:
    return interpreter.ask(job, Path(__file__).with_name("in_trainer_python.py"), question, ANSWER_SECONDS)


def missing_script(job: Job, made: Container[str]) -> Iterator[Finding]:
    trainer = job.trainer or ""
    path = job.resolve(trainer)
    if (
        trainer.endswith(".py")
        and not job.is_module
        and not os.path.exists(path)
        and path not in made
        and "$" not in path
    ):
        where = "" if os.path.isabs(trainer) else f" in {job.cwd}"
        yield found("missing-trainer", f"there is no {trainer}{where}", trainer)


def installed_trainer(job: Job) -> Iterator[Finding]:
    """It starts the trainer's Python, so it is too slow for every launch."""
    program = job.program
    if not find_program(program, job.environ, Path(job.cwd)) and "$" not in program:
        yield found("missing-trainer", f"{program} is not on PATH", fix="activate the environment that has it")
        return
    path = job.resolve(job.trainer or "")
    if job.is_module and (answer := ask(job, "module_file", job.trainer)) and (path := answer["file"]) is None:
        yield found("missing-trainer", f"{interpreter.python_of(job)} has no module {job.trainer}", job.trainer)
    source = Source(path)
    imported = re.search(r"(?m)^(?:import|from) (torch|paddle)\b", source.text)
    framework = imported[1] if imported else job.launcher.framework
    if framework and (answer := ask(job, "import_failure", framework)) and answer["failure"]:
        yield found(
            "framework-broken", f"{framework} does not import in {interpreter.python_of(job)}: {answer['failure']}"
        )
    main = source.hydra_main
    if main and main.config_path and not job.settings.find("--config-path", "--config-dir", "-cp", "-cd"):
        overrides = [argument.words[0] for argument in job.command.arguments if argument.kind == "key"]
        folder = os.path.normpath(os.path.join(os.path.dirname(os.path.abspath(path)), main.config_path))
        name = job.settings.text("--config-name", "-cn") or main.config_name
        unknown = ask(job, "unknown_keys", folder, name, overrides)
        for key, close in (unknown or {}).items():
            fix = close and f"did you mean {close}?"
            yield found("unknown-key", f"the config of {job.trainer} has no key {key}", key, fix=fix)
