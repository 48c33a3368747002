"""Each launch of a test run: moved to fresh output, and refused where the protection does not cover it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from repro import messages
from repro.compat.paths import is_under
from repro.errors import ReproError
from repro.isolated.fresh_output import FreshOutput, has_known_output
from repro.launch.job import Job, job_of
from repro.launch.launchers import SHELL, Kind
from repro.launch.paths import is_path
from repro.launch.roles import INPUTS, OUTPUTS, Role, words_of
from repro.launch.settings import Setting
from repro.plan import Launch
from repro.protection.guard import UNFOLLOWED, Guard
from repro.protection.mirror import is_open
from repro.run.observer import Spread
from repro.trace.programs import HANDS_OVER

_ADVICE = "pass --in-place to run it as it is"
# Their containers are our children, and so inherit an overlay. Landlock forbids their mounts.
_CONTAINERS = ("singularity", "apptainer")
# `--best_model_path` is more often written than read.
_RESULTS = {"best", "final", "last", "new"}


class SafeLaunches:
    def __init__(
        self, guard: Guard, fresh: FreshOutput, moves_output: bool = True, spread: Spread | None = None
    ) -> None:
        self._spread = spread
        self._guard, self._fresh, self._moves_output = guard, fresh, moves_output
        self._has_noted = False

    def __call__(self, planned: Launch) -> Launch:
        guard = self._guard
        launch = guard.in_mirror(planned)
        job = job_of(launch, guard.environ)
        self._require_in_sight(job)
        carrier = _scheduler_of(job) or ("srun" if self._spread and self._spread.takes(launch) else None)
        is_covered = guard.level != "partial" and not carrier
        if is_covered and not self._moves_output:
            return launch
        if not self._moves_output:
            raise ReproError(f"the recipe reads what its trainer wrote, so that output cannot move; {_ADVICE}", 2)
        moved = self._fresh(launch, is_elsewhere=bool(carrier))
        if not is_covered:
            self._require_known_paths(job, job_of(moved, guard.environ))
        if carrier and guard.level != "partial" and not self._has_noted:
            self._has_noted = True
            messages.note(f"repro: protection is partial for what {carrier} starts, which is not a child of ours")
        return moved

    def _require_in_sight(self, job: Job) -> None:
        command, is_partial = job.command, self._guard.level == "partial"
        for word in (command.words[0], command.trainer or ""):
            name = os.path.basename(word)
            if name in HANDS_OVER and (self._guard.level != "overlay" or name not in _CONTAINERS) and not job.is_module:
                raise ReproError(f"{name} starts programs where repro cannot protect your files; {_ADVICE}", 2)
            if is_partial and name in UNFOLLOWED and not job.is_module:
                raise ReproError(f"{name} may start launches that repro does not see; {_ADVICE}", 2)

    def _require_known_paths(self, before: Job, after: Job) -> None:
        name = before.command.name
        if any(starter.launcher is SHELL for starter in before.command.starters):
            raise ReproError(f"the shell behind {name} may start launches that repro does not see; {_ADVICE}", 2)
        if not (has_known_output(before) or any(map(self._reads_fresh_output, after.settings))):
            raise ReproError(
                f"{name} has no output setting that repro knows, so it could overwrite an earlier run; {_ADVICE}", 2
            )
        for setting, path in self._unknown_paths(after):
            label = setting.spelling or "an argument"
            raise ReproError(f"{label} names {path}, which exists, and {name} may write to it; {_ADVICE}", 2)

    def _reads_fresh_output(self, setting: Setting) -> bool:
        """As a step after the trainer does."""
        return setting.role not in OUTPUTS and is_under(setting.value, str(self._fresh.folder))

    def _unknown_paths(self, job: Job) -> Iterator[tuple[Setting, str]]:
        configs = {config.path for config in job.configs}
        for setting in job.settings.effective():
            for item in filter(is_path, () if _is_known(setting) or job.is_for_hydra(setting) else setting.items):
                path = os.path.normpath(job.resolve(item))
                real = os.path.realpath(self._guard.real(path))
                # A write to the mirror's own copy of a checkpoint does no harm.
                is_a_copy = setting.role is Role.CHECKPOINT and self._guard.is_private(path) and os.path.isfile(path)
                if is_a_copy and not _scheduler_of(job):
                    continue
                if path not in configs and os.path.exists(real) and not is_open(real, self._guard.writable):
                    yield setting, self._guard.real(item)


def _scheduler_of(job: Job) -> str | None:
    return next((one.launcher.name for one in job.command.starters if one.launcher.kind is Kind.SCHEDULER), None)


def _is_known(setting: Setting) -> bool:
    if setting.role is Role.MODEL:
        return not _RESULTS.intersection(words_of(setting.name))
    is_cache = setting.role is Role.SCRATCH and "cache" in words_of(setting.name)
    return is_cache or setting.role in (*INPUTS, Role.OUTPUT, Role.LOG, Role.LABEL)


@contextmanager
def safe_launches(
    guard: Guard,
    folder: Path,
    moves_output: bool = True,
    inputs_before: float | None = None,
    spread: Spread | None = None,
) -> Iterator[SafeLaunches]:
    fresh = FreshOutput(folder, guard.environ, guard, inputs_before)
    try:
        yield SafeLaunches(guard, fresh, moves_output, spread)
    finally:
        fresh.close()
        for old, new in fresh.moved.items():
            if os.path.lexists(new):
                messages.note(
                    f"repro: output: {os.path.relpath(guard.real(old), guard.real(str(guard.workdir)))} -> {new}"
                )
