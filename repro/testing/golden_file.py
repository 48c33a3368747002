"""A golden: the portable form of a Plan's launches, as JSON that reads well in a review."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from repro.compare.plans import compare
from repro.errors import ReproError
from repro.launch.plans import settled
from repro.plan import ConfigFile, Launch, Plan
from repro.plan.json_form import FORMAT, config_document, load_plan
from repro.plan.portable import portable


def check(plan: Plan, path: Path, folders: Mapping[str, str], update: bool) -> None:
    """Raises ReproError with the differences. `folders` are those that vary between machines, by placeholder."""
    if plan.script and plan.script.limit:
        raise ReproError(f"the trace of {plan.target} was cut short: {plan.script.limit}")
    if not plan.launches:
        raise ReproError(f"{plan.target} launches nothing: {plan.script and plan.script.why_no_launch}")
    current = portable(settled(plan), folders)
    if update:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(_render(current)))
    if not path.exists():
        raise ReproError(f"there is no golden {path}. Run pytest with --repro-update, read the new file, and commit it")
    if differences := compare(load_plan(path), current):
        lines = [f"{plan.target} differs from its golden {path} (golden -> now):", *(f"  {d}" for d in differences)]
        notes = [f"note: {note}" for note in plan.script.inexact] if plan.script else []
        raise ReproError("\n".join([*lines, *notes, "If that is intended, run pytest with --repro-update."]))


def _render(plan: Plan) -> str:
    ending = {"script": {"exit_status": plan.script.exit_status}} if plan.script else {}
    document = {"format": FORMAT, "target": plan.target, **ending, "steps": [_launch(step) for step in plan.launches]}
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _launch(launch: Launch) -> dict[str, object]:
    env = {change.name: change.value if change.op == "set" else None for change in launch.env}
    details = {name: value for name, value in (("log", launch.log), ("background", launch.background)) if value}
    configs = {} if launch.configs is None else {"configs": list(map(_config, launch.configs))}
    return {"kind": launch.kind, "argv": launch.argv, "cwd": launch.cwd, "env": env, **details, **configs}


def _config(config: ConfigFile) -> dict[str, object]:
    unused = "values" if config.values is None else "text"
    return {name: value for name, value in config_document(config).items() if name != unused}
