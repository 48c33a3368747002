"""A Plan's steps as they may be shown or stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from repro.plan.environment import EnvChange
from repro.plan.model import Plan
from repro.plan.secrets import is_secret, mask_argv, mask_text, secret_values
from repro.plan.steps import Command, ConfigFile, Launch, Recorded, Step


def masked_steps(plan: Plan) -> list[Step]:
    """A secret variable becomes a reference to itself, and its value is masked wherever else it stands."""
    secrets = set(plan.secrets)
    for launch in plan.launches:
        secrets |= secret_values(launch.argv, {change.name: change.value for change in launch.env})
    steps = []
    for step in plan.steps:
        shown = rewrite_texts(step, lambda text: mask_text(text, secrets))
        if isinstance(shown, Launch | Command | Recorded):
            shown = replace(shown, argv=tuple(mask_argv(shown.argv)))
        if isinstance(shown, Launch | Command):
            shown = replace(shown, env=tuple(map(_reference, shown.env)))
        steps.append(shown)
    return steps


def _reference(change: EnvChange) -> EnvChange:
    return replace(change, value=f"${{{change.name}}}") if is_secret(change.name, change.value) else change


def rewrite_texts(step: Step, rewrite: Callable[[str], str]) -> Step:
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
