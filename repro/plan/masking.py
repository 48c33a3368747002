"""A Plan's steps as they may be shown or stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from repro.masking.secret_rules import is_secret_variable
from repro.masking.secrets import mask_argv, mask_text, secret_values
from repro.plan.environment import EnvChange
from repro.plan.model import Plan
from repro.plan.steps import Command, ConfigFile, Launch, Recorded, Step

StepT = TypeVar("StepT", bound=Step)


class MaskedText(str):
    """A config's text or value, which is masked as it is read. What it hides stays in memory, for its digest."""

    original = ""


def masked_text(shown: str, original: str) -> str:
    if shown == original:
        return shown
    text = MaskedText(shown)
    text.original = original
    return text


def masked_steps(plan: Plan) -> list[Step]:
    """A secret variable becomes a reference to itself, and its value is masked wherever else it stands."""
    secrets = set(plan.secrets)
    for launch in plan.launches:
        secrets |= secret_values(launch.argv, {change.name: change.value for change in launch.env})

    # The launches of a sweep share most of their words.
    @cache
    def mask(text: str) -> str:
        return mask_text(text, secrets)

    steps = []
    for step in plan.steps:
        if isinstance(step, Launch | Command | Recorded):
            step = replace(step, argv=tuple(mask_argv(step.argv, secrets)))
        if isinstance(step, Launch | Command):
            step = replace(step, env=tuple(map(_reference, step.env)))
        steps.append(rewrite_texts(step, mask))
    return steps


def _reference(change: EnvChange) -> EnvChange:
    return replace(change, value=reference(change.name)) if is_secret_variable(change.name, change.value) else change


def reference(name: str) -> str:
    """What stands for the value of a variable that is not shown."""
    return f"${{{name}}}"


def rewrite_texts(step: StepT, rewrite: Callable[[str], str]) -> StepT:
    """Apply `rewrite` to each word, path and variable's value of the step."""

    def rewritten(value: Any) -> Any:
        if isinstance(value, EnvChange):
            return replace(value, value=rewrite(value.value))
        if isinstance(value, ConfigFile):
            values = value.values and tuple((key, rewrite(text)) for key, text in value.values)
            return value._replace(path=rewrite(value.path), values=values, text=rewrite(value.text))
        if isinstance(value, tuple):
            return tuple(map(rewritten, value))
        return rewrite(value) if isinstance(value, str) else value

    return replace(step, **{name: rewritten(value) for name, value in vars(step).items()})
