"""A Plan as JSON. docs/plan.md describes the fields."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from repro.plan.environment import EnvChange, resulting_values
from repro.plan.model import Plan
from repro.plan.secrets import is_secret_name, mask_argv, mask_urls
from repro.plan.steps import Command, Download, Launch, Step

FORMAT = 1


def render_json(plan: Plan, environ: Mapping[str, str]) -> str:
    return json.dumps(to_document(plan, environ), indent=2)


def to_document(plan: Plan, environ: Mapping[str, str]) -> dict[str, Any]:
    """The Plan as plain data with its secrets masked. `environ` is what its environment changes start from."""
    return {
        "format": FORMAT,
        "target": plan.target,
        "steps": [_step(step, environ) for step in plan.steps],
        "status_lines": list(plan.status_lines),
        "closing_lines": list(plan.closing_lines),
        "warnings": list(plan.warnings),
        "blockers": list(plan.blockers),
    }


def _step(step: Step, environ: Mapping[str, str]) -> dict[str, Any]:
    fields = {"kind": step.kind, **vars(step)}
    if isinstance(step, Launch | Command):
        values = resulting_values(step.env, environ)
        fields["argv"] = mask_argv(step.argv)
        fields["env"] = {name: value and _shown(name, value) for name, value in values.items()}
        fields["env_changes"] = [_change(change) for change in step.env]
    elif isinstance(step, Download):
        fields["url"] = mask_urls(step.url)
    return fields


def _change(change: EnvChange) -> dict[str, str]:
    fields = {"op": change.op, "name": change.name}
    if change.op != "unset":
        fields["value"] = _shown(change.name, change.value)
    if change.if_exists:
        fields["if_exists"] = change.if_exists
    return fields


def _shown(name: str, value: str) -> str:
    return f"${{{name}}}" if is_secret_name(name) else mask_urls(value)
