"""A golden: the portable form of a Plan's launches and effects, as JSON that reads well in a review."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from repro.diff.configs import config_differences
from repro.diff.plans import compare, paired_launches
from repro.errors import ReproError
from repro.launch.plans import settled
from repro.plan import ConfigFile, Launch, Plan
from repro.plan.json_form import FORMAT, config_document, load_plan
from repro.plan.portable import portable
from repro.provenance.git import GitFailed, git
from repro.settings import Settings
from repro.targets.target import target_of
from repro.testing.cases import Case
from repro.testing.results import Change, Result, Status
from repro.trace.setup import DEFAULT_SECONDS, Resize, Setup

# Not the real one, whose files differ between people, and whose name a script may also hold as plain text.
_HOME = "/tmp/repro-home"
_OF_THE_SCRIPT = ("exit_status", "fails_with_its_trainer", "effects")


def traced(
    case: Case,
    settings: Settings,
    sandbox: str = "auto",
    resize: Resize | None = None,
    timeout: float = DEFAULT_SECONDS,
) -> Plan:
    # Nothing else of the caller's environment may shape a golden.
    base = {"PATH": os.environ.get("PATH", os.defpath), "HOME": _HOME, "USER": "user", "LANG": "C.UTF-8"}
    environ, workdir = {**base, **settings.env, **case.env}, (settings.root / case.cwd).resolve()
    if not workdir.is_dir():
        raise ReproError(f"{case.name}: its cwd, {case.cwd}, is not a folder")
    setup = Setup(case.words[0], case.words[1:], workdir, environ, settings.launchers, sandbox, timeout)
    return target_of(replace(setup, stable=True, golden_root=settings.root, resize=resize)).plan()


def judged(case: Case, settings: Settings, sandbox: str, update: bool) -> Result:
    """Trace it, and hold it to its golden."""
    try:
        return held(traced(case, settings, sandbox), case.name, case.golden, settings.root, update)
    except ReproError as error:
        return Result(case.name, Status.NOT_JUDGED, str(case.golden), reason=str(error))


def held(plan: Plan, name: str, path: Path, root: Path, update: bool) -> Result:
    reached = [(launch.source, launch.line) for launch in plan.launches if launch.source and launch.line]
    result = Result(name, Status.SAME, str(path), reached=reached, notes=plan.script.inexact if plan.script else ())
    if reason := why_no_golden(plan):
        return result._replace(status=Status.NOT_JUDGED, reason=reason)
    current = as_golden(plan, root)
    try:
        changes = _changes(load_plan(path), current) if path.exists() else None
    except ReproError as error:
        if not update:
            return result._replace(status=Status.NOT_JUDGED, reason=str(error))
        changes = None
    if update and (changes is None or path.read_bytes().replace(b"\r\n", b"\n") != rendered(current)):
        write_golden(current, path)
        return result._replace(status=Status.NEW if changes is None else Status.UPDATED, changes=changes or ())
    if changes is None:
        reason = f"there is no golden {path}. Run pytest with --repro-update, read the new file, and commit it"
        return result._replace(status=Status.NOT_JUDGED, reason=reason)
    return result._replace(status=Status.DIFFERS, changes=changes) if changes else result


def why_no_golden(plan: Plan) -> str | None:
    if plan.script and plan.script.limit:
        return f"the trace of {plan.target} was cut short: {plan.script.limit}"
    if not plan.launches:
        return f"{plan.target} launches nothing: {plan.script and plan.script.why_no_launch}"
    return None


def as_golden(plan: Plan, root: Path) -> Plan:
    return portable(settled(plan), {"<HOME>": _HOME, "<ROOT>": str(root)}, _commit_of(root))


@cache
def _commit_of(root: Path) -> str:
    with suppress(GitFailed):
        return git(str(root), "rev-parse", "HEAD").strip()
    return ""


def write_golden(golden: Plan, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rendered(golden))
    except OSError as error:
        raise ReproError(f"cannot write {error.filename}: {error.strerror}") from None


def _changes(golden: Plan, current: Plan) -> list[Change]:
    pairs = paired_launches(golden, current)
    of_configs = {name for _, left, right in pairs for name, _, _ in config_differences(left, right)}
    return [Change(*one, one.name in of_configs) for one in compare(golden, current)]


def rendered(golden: Plan) -> bytes:
    script = golden.script._asdict() if golden.script else {}
    ending = {name: script[name] for name in _OF_THE_SCRIPT if script.get(name) is not None}
    steps = [_launch(step) for step in golden.launches]
    document = {"format": FORMAT, "target": golden.target, **({"script": ending} if script else {}), "steps": steps}
    return os.fsencode(json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def _launch(launch: Launch) -> dict[str, object]:
    env = {change.name: change.value if change.op == "set" else None for change in launch.env}
    details = {name: value for name, value in (("log", launch.log), ("background", launch.background)) if value}
    configs = {} if launch.configs is None else {"configs": list(map(_config, launch.configs))}
    return {"kind": launch.kind, "argv": launch.argv, "cwd": launch.cwd, "env": env, **details, **configs}


def _config(config: ConfigFile) -> dict[str, object]:
    unused = "values" if config.values is None else "text"
    return {name: value for name, value in config_document(config).items() if name != unused}
