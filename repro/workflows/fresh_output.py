"""Pointing a launch's output at a fresh folder, so that it neither overwrites nor resumes another run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from repro.errors import ReproError
from repro.launch.argv import Argument, parse_arguments
from repro.launch.job import Job, job_of
from repro.launch.overrides import hydra_text, overridden, unquoted, words_in
from repro.launch.paths import is_path, outputs
from repro.launch.roles import FILES, INPUTS, OUTPUTS, Role, words_of
from repro.launch.settings import Setting
from repro.plan import Launch
from repro.workflows.config_copies import ConfigCopies

_OUTPUT_VARIABLES = ("REPRO_SMOKE_OUTPUT",)
_HYDRA_OUTPUT = "${hydra:runtime.output_dir}"
_READS = {"load", "resume", "init"}


class FreshOutput:
    def __init__(self, folder: Path, environ: Mapping[str, str] | None = None) -> None:
        self.folder, self._environ = folder, environ or {}
        self._moved: dict[str, str] = {}
        self._copies = ConfigCopies(folder)

    def close(self) -> None:
        self._copies.remove_secrets()

    def __call__(self, launch: Launch) -> Launch:
        job = job_of(launch, self._environ)
        own = [setting for setting in outputs(job, replaced_too=True) if not setting.name.startswith("hydra.")]
        variables = [change for change in launch.env if change.name in _OUTPUT_VARIABLES]
        if job.command.body or not (variables or _has_known_output(job, own) or (self._is_harmless(job) and not own)):
            raise ReproError(
                f"{job.command.name} has no output setting that repro knows, so it could overwrite or resume "
                "an earlier run; pass --in-place to run it as it is",
                2,
            )
        try:
            argv = self._with_changes(job, self._changes(job, own))
            changes = [replace(change, value=self._move(change.value, is_folder=True)) for change in variables]
            logs = {name: getattr(launch, name) for name in ("log", "error_log", "output")}
            logs = {name: path and self._move(path, is_folder=False) for name, path in logs.items()}
        except OSError as error:
            raise ReproError(f"cannot make {self.folder}: {error.strerror}; name another with --output", 2) from None
        return replace(launch, argv=argv, env=(*launch.env, *changes), **logs)

    def _changes(self, job: Job, own: list[Setting]) -> list[tuple[Setting, str]]:
        """Each setting that moves, with its new path."""
        earlier = dict(self._moved)
        changes = [(one, self._move(job.resolve(one.value), _names_a_folder(one))) for one in own]
        changes += [(one, self._move(job.resolve(one.name), _names_a_folder(one))) for one in _computed_outputs(job)]
        for setting in job.settings:
            if setting.role not in OUTPUTS and len(setting.values) == 1 and is_path(setting.value):
                path = os.path.normpath(job.resolve(setting.value))
                if self._follows(setting, path, job) or _was_written(self._under(path, earlier)):
                    changes.append((setting, self.place_of(path)))
        return changes

    def _follows(self, setting: Setting, path: str, job: Job) -> bool:
        """As in `--save out --load out` and `--output_dir out --best out/best.pt`."""
        words = set(words_of(setting.name))
        if path in self._moved and words & {"load", "resume", "ckpt", "checkpoint"}:
            return True
        is_read = words & _READS or setting.role in INPUTS or setting.value.endswith((".yaml", ".yml"))
        is_inside = "/" in setting.value and self._under(path, self._moved)
        # If it is an input after all, the run only fails.
        return bool(is_inside and setting.name and not is_read and not self._under(job.cwd, self._moved))

    def _with_changes(self, job: Job, changes: list[tuple[Setting, str]]) -> tuple[str, ...]:
        command = job.command
        words = list(command.words)
        for setting, path in changes:
            if setting.argument:
                _put(words, setting.argument, 0, path)
        for config, path in self._copies.write([one for one in changes if not one[0].is_from_hydra]):
            _name_the_copy(words, config.named_by, config.path, path, job)
        # Hydra takes a key on the command line, so its files need no copy.
        keys = [f"{_dotted(one)}={hydra_text(path)}" for one, path in changes if _is_hydras_own(one, job)]
        end = len(words) - len(command.other_programs)
        added = parse_arguments([*keys, *self._defaults(job)])
        arguments = overridden(parse_arguments(words[:end], command.arguments_at), added)
        return (*words[: command.arguments_at], *words_in(arguments), *command.other_programs)

    def _defaults(self, job: Job) -> Iterator[str]:
        """For the places that the trainer would choose by itself."""
        if default := _default_output(job):
            key, name = default
            path = self._move(job.resolve(name), is_folder=True)
            yield f"{key}={path if key.startswith('-') else hydra_text(path)}"
        if job.source.hydra_main:
            path = self._move(job.resolve("hydra"), is_folder=True)
            yield f"hydra.{'sweep' if job.settings.find('-m', '--multirun') else 'run'}.dir={hydra_text(path)}"

    def _is_harmless(self, job: Job) -> bool:
        """A step that prepares data for the trainer, or that follows one whose output has moved."""
        return not job.looks_like_training and (job.prepares or bool(self._moved))

    def _move(self, path: str, is_folder: bool) -> str:
        old = os.path.normpath(path)
        if not self._under(old, self._moved):
            name = os.path.basename(old) or "output"
            is_taken = str(self.folder / name) in self._moved.values() or name.startswith("configs")
            self._moved[old] = str(self.folder / (f"{len(self._moved)}-{name}" if is_taken else name))
        new = self.place_of(old)
        # The script may have made the old folder for the trainer.
        os.makedirs(new if is_folder and os.path.isdir(old) else os.path.dirname(new), exist_ok=True)
        return new

    def place_of(self, path: str) -> str:
        return self._under(os.path.normpath(path), self._moved) or path

    @staticmethod
    def _under(path: str, moved: dict[str, str]) -> str | None:
        old = max((old for old in moved if f"{path}/".startswith(f"{old}/")), key=len, default=None)
        return old and moved[old] + path.removeprefix(old)


def _has_known_output(job: Job, own: list[Setting]) -> bool:
    """One for logs or for a single file of results does not say where the checkpoints go."""
    places = (one for one in (*own, *_computed_outputs(job)) if one.role is not Role.LOG)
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


def _dotted(setting: Setting) -> str:
    return setting.name.replace("[", ".").replace("]", "")


def _put(words: list[str], argument: Argument, number: int, path: str) -> None:
    """In place of the argument's value of that number."""
    index = argument.end - len(argument.values) + number
    start = words[index].removesuffix(argument.values[number])
    words[index] = start + (hydra_text(path) if argument.kind == "key" else path)


def _name_the_copy(words: list[str], setting: Setting | None, old: str, new: str, job: Job) -> None:
    argument = setting and setting.argument
    paths = [os.path.normpath(job.resolve(unquoted(value))) for value in argument.values] if argument else []
    if not argument or old not in paths:
        raise ReproError(f"cannot name a copy of {old} in its place; pass --in-place to run it as it is", 2)
    _put(words, argument, paths.index(old), new)
