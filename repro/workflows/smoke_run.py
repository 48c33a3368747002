"""A run with `--smoke`, under protection."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from repro.plan import Mkdir, Plan
from repro.record.recorder import new_id
from repro.record.store import Store
from repro.run.executor import require_no_blocker, start_plan
from repro.run.observer import RunOptions
from repro.run.protection.guard import Guard
from repro.run.protection.levels import Scope
from repro.workflows.protected_run import run_protected
from repro.workflows.safe_launches import safe_launches


def smoke_folders(plan: Plan) -> tuple[Path, ...]:
    """The one that a built-in recipe's smoke run writes to. Its real run has none."""
    return tuple(Path(step.path) for step in plan.steps if isinstance(step, Mkdir) and step.git_ignored)


def run_smoke(plan: Plan, environ: Mapping[str, str], options: RunOptions) -> int:
    """Of a built-in recipe."""
    require_no_blocker(plan, options.check)
    folders = smoke_folders(plan)
    scope = Scope(folders[0] / f"redirected-{new_id()}", Path(plan.workdir), environ, folders, needs_mirror=False)
    return run_protected(lambda guard, options: start_plan(plan, guard.environ, options)[0], options, scope)


def run_own_smoke(start: Callable[[Guard, RunOptions], int], store: Store, environ: Mapping[str, str]) -> int:
    """Of a recipe file, which may plan any launch. `start` plans it and runs it."""
    folder = store.outputs() / new_id()

    def work(guard: Guard, options: RunOptions) -> int:
        with safe_launches(guard, folder) as adjust:
            return start(guard, replace(options, adjust=adjust))

    return run_protected(work, RunOptions(store=store), Scope(folder, store.cwd, environ, tells_the_level=False))
