"""A Plan as JSON. docs/reference/plan.md describes the fields."""

from __future__ import annotations

import json
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, get_args

from repro.errors import ReproError
from repro.masking.secrets import mask_urls
from repro.plan.environment import EnvChange, resulting_values
from repro.plan.masking import masked_steps
from repro.plan.model import Plan, ScriptEnd
from repro.plan.steps import Command, ConfigFile, Launch, Step

FORMAT = 1
SIZE_LIMIT_BYTES = 64 << 20


def render_json(plan: Plan, environ: Mapping[str, str]) -> str:
    return json.dumps(to_document(plan, environ), indent=2)


def to_document(plan: Plan, environ: Mapping[str, str]) -> dict[str, Any]:
    """The Plan as plain data with its secrets masked. `environ` is what its environment changes start from."""
    return {
        "format": FORMAT,
        "target": plan.target,
        "steps": [_step(step, environ) for step in masked_steps(plan)],
        "status_lines": list(plan.status_lines),
        "closing_lines": list(plan.closing_lines),
        "warnings": list(plan.warnings),
        "blockers": list(plan.blockers),
        "workdir": plan.workdir,
        "script": plan.script and plan.script._asdict(),
    }


def _step(step: Step, environ: Mapping[str, str]) -> dict[str, Any]:
    fields = {"kind": step.kind, **vars(step)}
    if isinstance(step, Launch | Command):
        values = resulting_values(step.env, environ)
        fields["env"] = {name: value and mask_urls(value) for name, value in values.items()}
        fields["env_changes"] = [_change(change) for change in step.env]
    if isinstance(step, Launch):
        del fields["traced_files"]
        fields["configs"] = step.configs and [config_document(config) for config in step.configs]
    return fields


def config_document(config: ConfigFile) -> dict[str, Any]:
    return {**config._asdict(), "values": None if config.values is None else dict(config.values)}


def _read_config(fields: dict[str, Any]) -> ConfigFile:
    values = fields.get("values")
    pairs = None if values is None else tuple((key, str(value)) for key, value in values.items())
    return ConfigFile(str(fields["path"]), str(fields.get("named_by", "")), pairs, str(fields.get("text", "")))


def _change(change: EnvChange) -> dict[str, str]:
    fields = {"op": change.op, "name": change.name}
    if change.op != "unset":
        fields["value"] = change.value
    if change.if_exists:
        fields["if_exists"] = change.if_exists
    return fields


def load_plan(path: Path) -> Plan:
    """A saved plan or a golden."""
    try:
        if path.stat().st_size > SIZE_LIMIT_BYTES:
            raise ReproError(f"{path} is over {SIZE_LIMIT_BYTES >> 20} MiB, the limit for a saved plan")
        # From bytes, json finds the encoding and skips a BOM.
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise ReproError(f"{path} has format {document['format']!r}, and this repro reads {FORMAT}; upgrade it")
        return from_document(document)
    except OSError as error:
        raise ReproError(f"cannot read {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise ReproError(
            f"{path}:{error.lineno}: broken JSON: {error.msg}; save the plan again with --format json"
        ) from None
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise ReproError(f"{path} is not a saved plan; make one with --format json") from None


def from_document(document: dict[str, Any]) -> Plan:
    script = document.get("script")
    fields = {
        **document,
        "steps": [_read_step(step) for step in document["steps"]],
        "script": script and ScriptEnd(**_known(script, ScriptEnd._fields)),
    }
    return Plan(**{"target": "", **_known(fields, Plan.__dataclass_fields__.keys() - {"live"})})


def _read_step(fields: dict[str, Any]) -> Step:
    kind = {step.kind: step for step in get_args(Step)}[fields["kind"]]
    if "env_changes" in fields:
        fields = {**fields, "env": [EnvChange(**change) for change in fields["env_changes"]]}
    elif "env" in fields:
        changes = [
            EnvChange("unset", n) if v is None else EnvChange("set", n, str(v)) for n, v in fields["env"].items()
        ]
        fields = {**fields, "env": changes}
    if fields.get("configs"):
        fields = {**fields, "configs": [_read_config(config) for config in fields["configs"]]}
    if "argv" in fields and not (
        fields["argv"] and all(isinstance(word, str) for word in [*fields["argv"], fields["cwd"]])
    ):
        raise ValueError
    step: Step = kind(**_known(fields, kind.__dataclass_fields__.keys() - {"kind", "traced_files"}))
    return step


def _known(fields: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    """A later release may add fields within this format."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items() if name in names}
