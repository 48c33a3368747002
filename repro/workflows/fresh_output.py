"""Pointing a launch's output at a fresh folder, so that it neither overwrites nor resumes another run."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from repro.errors import ReproError
from repro.plan import EnvChange, Launch
from repro.plan.arguments import Argument
from repro.plan.job import Job, job_of
from repro.plan.paths import inputs, outputs, resolve
from repro.recipes.kit.trainer_args import hydra_text

_ONLY_LOGS = r"(log|logging|tensorboard|tb)[-_]?(dir|path|folder|root)$"
_OUTPUT_VARIABLES = ("REPRO_SMOKE_OUTPUT",)


class FreshOutput:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._moved: dict[str, str] = {}

    def __call__(self, launch: Launch) -> Launch:
        job = job_of(launch, {})
        earlier, own, words = dict(self._moved), outputs(job), list(launch.argv)
        variables = [name for name in _OUTPUT_VARIABLES if name in job.environ]
        added = _verl_default(job)
        saves = variables or added or any(not re.search(_ONLY_LOGS, argument.name) for argument in own)
        if job.words != words or not (saves or (self._is_harmless(job) and not own)):
            raise ReproError(
                f"{job.trainer or launch.argv[0]} has no output flag that repro knows, so it could overwrite or resume "
                "an earlier run; pass --in-place to run it as it is",
                2,
            )
        for argument in own:
            self._move(resolve(argument.value, job), is_folder=not os.path.splitext(argument.value)[1][1:].isalpha())
        for argument in job.arguments:
            path = (
                os.path.normpath(resolve(argument.value, job)) if len(argument.values) == 1 and argument.value else ""
            )
            resumes = path in self._moved and re.search(r"load|resume|ckpt|checkpoint", argument.name)
            # What an earlier launch has written is read from its new place.
            was_written = (
                (new := self._under(path, earlier)) and os.path.exists(new) and (os.path.isfile(new) or os.listdir(new))
            )
            if argument in own or resumes or was_written or self._is_written_inside(argument, path, job):
                _put(words, argument, self.place_of(path))
        words += [f"{key}={hydra_text(self._move(os.path.join(launch.cwd, 'checkpoints'), True))}" for key in added]
        changes = [EnvChange("set", name, self._move(job.environ[name], True)) for name in variables]
        log = launch.log and self._move(launch.log, is_folder=False)
        return replace(
            launch,
            argv=tuple(words),
            env=(*launch.env, *changes),
            log=log,
            error_log=launch.error_log and self._move(launch.error_log, is_folder=False),
            output=launch.output and self._move(launch.output, is_folder=False),
        )

    def _is_written_inside(self, argument: Argument, path: str, job: Job) -> bool:
        """As in `--output_dir out --best out/best.pt`. If it is an input after all, the run only fails."""
        is_read = re.search("load|resume|init", argument.name) or argument in (given.argument for given in inputs(job))
        is_inside = "/" in argument.value and self._under(path, self._moved)
        return bool(is_inside and not is_read and not self._under(job.environ["PWD"], self._moved))

    def _is_harmless(self, job: Job) -> bool:
        """A step that prepares data for the trainer, or that follows one whose output has moved."""
        return not job.looks_like_training and (job.prepares or bool(self._moved))

    def _move(self, path: str, is_folder: bool) -> str:
        old = os.path.normpath(path)
        if not self._under(old, self._moved):
            name = os.path.basename(old) or "output"
            is_taken = str(self.folder / name) in self._moved.values()
            self._moved[old] = str(self.folder / (f"{len(self._moved)}-{name}" if is_taken else name))
        new = self.place_of(old)
        try:
            # The script may have made the old folder for the trainer.
            os.makedirs(new if is_folder and os.path.isdir(old) else os.path.dirname(new), exist_ok=True)
        except OSError as error:
            raise ReproError(f"cannot make {self.folder}: {error.strerror}; name another with --output", 2) from None
        return new

    def place_of(self, path: str) -> str:
        return self._under(os.path.normpath(path), self._moved) or path

    @staticmethod
    def _under(path: str, moved: dict[str, str]) -> str | None:
        old = max((old for old in moved if f"{path}/".startswith(f"{old}/")), key=len, default=None)
        return old and moved[old] + path.removeprefix(old)


def _verl_default(job: Job) -> list[str]:
    """verl saves under a default folder, and resumes from it."""
    key = "trainer.default_local_dir"
    return (
        [key]
        if job.is_module and (job.trainer or "").startswith("verl.trainer.") and not job.arguments.find(key)
        else []
    )


def _put(words: list[str], argument: Argument, path: str) -> None:
    if argument.attached:
        words[argument.at] = f"{argument.spelling}={path if argument.spelling[0] == '-' else hydra_text(path)}"
    else:
        words[argument.at + 1] = path
