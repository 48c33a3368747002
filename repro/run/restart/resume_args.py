"""Changing a launch so that it goes on from a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from repro.errors import ReproError
from repro.launch.argv import is_key, parse_arguments
from repro.launch.job import job_of
from repro.launch.overrides import hydra_text, overridden, words_in
from repro.launch.roles import Role, role_of, words_of
from repro.launch.trainers.family import Resuming
from repro.plan import EnvChange, Launch
from repro.record.model import Record


class Way(NamedTuple):
    """How one launch of a run is asked to resume."""

    # They may hold `{checkpoint}`, `{folder}` and `{step}`. None leaves it to the trainer's family.
    arguments: Sequence[str] | None = None
    # A library's trainer, where the probe must hand it the checkpoint.
    library: str | None = None

    @property
    def names_the_checkpoint(self) -> bool:
        return any("{checkpoint}" in word for word in self.arguments or ())


def way_of(record: Record, number: int, given: Sequence[str] | None) -> Way:
    """A setting of the trainer's own comes before the probe, since that is how it would really be resumed."""
    library, parameter, *parsers = record.probe.trainers.get(str(number), ("", ""))
    if given is not None or not library:
        return Way(given)
    job = job_of(record.plan.launches[min(number, len(record.plan.launches)) - 1], {})
    parsed = record.probe.settings.get(str(number), {})
    kinds = {argument.kind for argument in job.command.arguments}
    if parameter in parsed and (job.source.hydra_main or kinds == {"key"}):
        return Way([f"{parameter}={{checkpoint}}"])
    dashed, underscored = "--" + parameter.replace("_", "-"), f"--{parameter}"
    spelled = next((flag for flag in (dashed, underscored) if flag in job.source.text), None)
    # A trainer that is given one config file, and no flag, may take none beside it.
    if parameter in parsed and ("flag" in kinds or not kinds):
        return Way([f"{spelled or underscored}={{checkpoint}}"])
    # Only click never makes a flag from an argument's name.
    if any(parsers) and (spelled or "click" not in parsers):
        return Way([f"{spelled or dashed}={{checkpoint}}"])
    return Way([], library)


def resume_settings(record: Record, number: int) -> list[str]:
    """Those of the trainer's parser whose names suggest it."""
    names = record.probe.settings.get(str(number), {})
    return [name for name in names if role_of(name) is Role.RESUME or words_of(name)[:1] in (("init",), ("ckpt",))]


def with_resuming(launch: Launch, environ: Mapping[str, str], resuming: Resuming) -> Launch:
    command = job_of(launch, environ).command
    if not any(resuming):
        return launch
    if command.body:
        raise ReproError(f"cannot add arguments to {command.name}, which is inside a shell's text; name it directly", 2)
    end = len(command.words) - len(command.other_programs)
    own = [
        one for one in parse_arguments(command.words[:end], command.arguments_at) if one.name not in resuming.without
    ]
    arguments = words_in(overridden(own, parse_arguments(resuming.arguments)))
    argv = (*command.words[: command.arguments_at], *arguments, *command.other_programs)
    return replace(launch, argv=argv, env=(*launch.env, *(EnvChange("set", name, "1") for name in resuming.switches)))


def filled(word: str, values: Mapping[str, str]) -> str:
    """Lightning's checkpoints have `=` in their names, which Hydra wants quoted."""
    name, equals, text = word.partition("=") if is_key(word) else ("", "", word)
    if not any(f"{{{placeholder}}}" in text for placeholder in values):
        return word
    for placeholder, value in values.items():
        text = text.replace(f"{{{placeholder}}}", value)
    return f"{name}={hydra_text(text)}" if equals else text
