"""A built-in recipe's run with `--smoke`, under protection."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from repro.isolated.protected_run import run_protected
from repro.plan import Mkdir, Plan
from repro.protection.levels import Scope
from repro.record.store import new_id
from repro.run.executor import require_no_blocker, start_plan
from repro.run.observer import RunOptions


def smoke_folders(plan: Plan) -> tuple[Path, ...]:
    """The one that a built-in recipe's smoke run writes to. Its real run has none."""
    return tuple(Path(step.path) for step in plan.steps if isinstance(step, Mkdir) and step.git_ignored)


def run_smoke(plan: Plan, environ: Mapping[str, str], options: RunOptions) -> int:
    require_no_blocker(plan, options.check)
    folders = smoke_folders(plan)
    scope = Scope(folders[0] / f"redirected-{new_id()}", Path(plan.workdir), environ, folders, needs_mirror=False)
    return run_protected(lambda guard, options: start_plan(plan, guard.environ, options)[0], options, scope)
