"""Pointing a launch's output at a fresh folder, so that it neither overwrites nor resumes another run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from repro.compat.paths import is_under
from repro.errors import ReproError
from repro.launch.job import Job, job_of
from repro.launch.overrides import hydra_text
from repro.launch.paths import is_path, outputs
from repro.launch.roles import FILES, INPUTS, OUTPUTS, Role, words_of
from repro.launch.settings import Config, Setting
from repro.plan import Launch
from repro.protection.guard import Guard
from repro.run.resize.changed_settings import hydra_key, name_the_copy, put_value, with_arguments
from repro.run.resize.config_copies import Copies, copies_for

_OUTPUT_VARIABLES = ("REPRO_SMOKE_OUTPUT",)
_HYDRA_OUTPUT = "${hydra:runtime.output_dir}"
_READS = {"load", "resume", "init"}
_MOST_EXAMINED = 1000


class FreshOutput:
    def __init__(
        self,
        folder: Path,
        environ: Mapping[str, str] | None = None,
        guard: Guard | None = None,
        inputs_before: float | None = None,
    ) -> None:
        """For a replay, `inputs_before` is when its run started: a newer file was not an input of that run."""
        self.folder, self._environ, self._guard, self._inputs_before = folder, environ or {}, guard, inputs_before
        self.moved: dict[str, str] = {}
        self._linked: set[str] = set()
        self._count = 0
        self._copies: list[Copies] = []
        self._is_elsewhere = False

    def close(self) -> None:
        for path in (path for copies in self._copies for path in copies.with_secrets):
            Path(path).unlink(missing_ok=True)

    def __call__(self, launch: Launch, is_elsewhere: bool = False) -> Launch:
        """`is_elsewhere` is for a launch whose processes do not see this run's own writes."""
        job, self._is_elsewhere = job_of(launch, self._environ), is_elsewhere
        # The script has deleted those outputs, and its next launch must not find them.
        for old in [old for old in self._linked if not os.path.islink(old)]:
            self._linked.remove(old)
            del self.moved[old]
        variables = [change for change in launch.env if change.name in _OUTPUT_VARIABLES]
        try:
            argv = launch.argv if job.command.body else self._with_changes(job, self._changes(job))
            changes = [replace(change, value=self._move(change.value, is_folder=True)) for change in variables]
            logs = {name: getattr(launch, name) for name in ("log", "error_log", "output")}
            logs = {name: path and self._move(path, is_folder=False) for name, path in logs.items()}
        except OSError as error:
            raise ReproError(f"cannot make {self.folder}: {error.strerror}; name another with --output", 2) from None
        return replace(launch, argv=argv, env=(*launch.env, *changes), **logs)

    def _changes(self, job: Job) -> list[tuple[Setting, str]]:
        """Each setting that moves, with its new path."""
        earlier = dict(self.moved)
        own = [one for one in _own_outputs(job) if not self._stays(one, os.path.normpath(job.resolve(one.value)))]
        changes = [(one, self._move(job.resolve(one.value), _names_a_folder(one))) for one in own]
        changes += [(one, self._move(job.resolve(one.name), _names_a_folder(one))) for one in _computed_outputs(job)]
        for setting in job.settings:
            if setting.role not in OUTPUTS and len(setting.values) == 1 and is_path(setting.value):
                path = os.path.normpath(job.resolve(setting.value))
                if self._follows(setting, path, job) or _was_written(self._under(path, earlier)):
                    changes.append((setting, self.place_of(path)))
        return changes

    def _stays(self, setting: Setting, path: str) -> bool:
        if self._under(path, self.moved):
            return False
        if setting.role is Role.CHECKPOINT and self._may_be_an_input(path):
            return True
        # The script has made this folder, and may read from it afterwards.
        guard = None if self._is_elsewhere else self._guard
        return bool(
            guard and os.path.isdir(path) and guard.is_private(path) and not _has_a_file_before(path, guard.began)
        )

    def _may_be_an_input(self, path: str) -> bool:
        is_ours = is_under(os.path.realpath(path), *self.moved.values())
        return not is_ours and _has_a_file_before(path, self._inputs_before or float("inf"))

    def _follows(self, setting: Setting, path: str, job: Job) -> bool:
        """As in `--save out --load out` and `--output_dir out --best out/best.pt`."""
        if not self._under(path, self.moved) or self._may_be_an_input(path):
            return False
        words = set(words_of(setting.name))
        if path in self.moved and words & {"load", "resume", "ckpt", "checkpoint"}:
            return True
        is_read = words & _READS or setting.role in INPUTS or setting.value.endswith((".yaml", ".yml"))
        return bool("/" in setting.value and setting.name and not is_read and not self._under(job.cwd, self.moved))

    def _with_changes(self, job: Job, changes: list[tuple[Setting, str]]) -> tuple[str, ...]:
        words = list(job.command.words)
        for setting, path in changes:
            if argument := setting.argument:
                put_value(words, argument, 0, hydra_text(path) if argument.kind == "key" else path)
        for config, path in self._write_copies([one for one in changes if not one[0].is_from_hydra]):
            name_the_copy(words, config, path, job)
        # Hydra takes a key on the command line, so its files need no copy.
        keys = [f"{hydra_key(one)}={hydra_text(path)}" for one, path in changes if _is_hydras_own(one, job)]
        return with_arguments(words, job.command.arguments_at, job, [*keys, *self._defaults(job)])

    def _write_copies(self, changes: list[tuple[Setting, str]]) -> list[tuple[Config, str]]:
        name = f"configs-{len(self._copies) + 1}" if self._copies else "configs"
        try:
            copies = copies_for(changes, self.folder / name)
        except ReproError as error:
            raise ReproError(f"{error}, or pass --in-place to run it as it is", 2) from None
        if copies.texts:
            self._copies.append(copies)
            copies.write()
        return copies.named

    def _defaults(self, job: Job) -> Iterator[str]:
        """For the places that the trainer would choose by itself."""
        if default := _default_output(job):
            key, name = default
            path = self._move(job.resolve(name), is_folder=True)
            yield f"{key}={path if key.startswith('-') else hydra_text(path)}"
        if job.source.hydra_main:
            path = self._move(job.resolve("hydra"), is_folder=True)
            yield f"hydra.{'sweep' if job.settings.find('-m', '--multirun') else 'run'}.dir={hydra_text(path)}"

    def _move(self, path: str, is_folder: bool) -> str:
        old = os.path.normpath(path)
        is_new = not self._under(old, self.moved)
        if is_new:
            name = os.path.basename(old) or "output"
            is_taken = str(self.folder / name) in self.moved.values() or os.path.lexists(self.folder / name)
            is_ours = name.startswith("configs") or name == "written"
            self.moved[old] = str(self.folder / (f"{self._count}-{name}" if is_taken or is_ours else name))
            self._count += 1
        new = self.place_of(old)
        # The script may have made the old folder for the trainer.
        os.makedirs(new if is_folder and os.path.isdir(old) else os.path.dirname(new), exist_ok=True)
        if is_new and self._guard and not os.path.lexists(old) and self._guard.is_private(old):
            self._link(old, new)
        return new

    def _link(self, old: str, new: str) -> None:
        """So that the script finds the output where it expects it."""
        with suppress(OSError):
            os.makedirs(os.path.dirname(old), exist_ok=True)
            os.symlink(new, old)
            self._linked.add(old)

    def place_of(self, path: str) -> str:
        return self._under(os.path.normpath(path), self.moved) or path

    @staticmethod
    def _under(path: str, moved: dict[str, str]) -> str | None:
        old = max((old for old in moved if f"{path}/".startswith(f"{old}/")), key=len, default=None)
        return old and moved[old] + path.removeprefix(old)


def _own_outputs(job: Job) -> list[Setting]:
    return [setting for setting in outputs(job, replaced_too=True) if not setting.name.startswith("hydra.")]


def _has_a_file_before(path: str, time: float) -> bool:
    files = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in islice(files if os.path.isdir(path) else [path], _MOST_EXAMINED):
        with suppress(OSError):
            if os.stat(file).st_mtime < time:
                return True
    return False


def has_known_output(job: Job) -> bool:
    """One for logs or for a single file of results does not say where the checkpoints go."""
    if any(name in job.environ for name in _OUTPUT_VARIABLES):
        return True
    places = (one for one in (*_own_outputs(job), *_computed_outputs(job)) if one.role is not Role.LOG)
    saves = any(words_of(setting.name)[-1] not in FILES for setting in places)
    uses_hydras = any(_HYDRA_OUTPUT in setting.value for setting in job.settings) or job.settings.is_on(
        "hydra.job.chdir"
    )
    return bool(saves or _default_output(job) or (job.source.hydra_main and uses_hydras))


def _default_output(job: Job) -> tuple[str, str] | None:
    default = job.family.default_output
    return default if default and job.is_recognised and not job.settings.find(default[0]) else None


def _computed_outputs(job: Job) -> Iterator[Setting]:
    """As `runs/${now:%H}` and `!ref <root>/out`, whose old place only the trainer knows."""
    for setting in job.settings:
        is_computed = ("${" in setting.value and "${hydra:" not in setting.value) or setting.value.startswith("!")
        if setting.role in OUTPUTS and is_computed and not setting.name.startswith("hydra."):
            yield setting


def _names_a_folder(setting: Setting) -> bool:
    return not os.path.splitext(setting.value)[1][1:].isalpha()


def _was_written(new: str | None) -> bool:
    """What an earlier launch has written is read from its new place."""
    return bool(new and os.path.exists(new) and (os.path.isfile(new) or os.listdir(new)))


def _is_hydras_own(setting: Setting, job: Job) -> bool:
    return setting.is_from_hydra and job.settings.find(setting.name) is setting
