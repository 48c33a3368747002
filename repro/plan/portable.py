"""A Plan's launches without what belongs to one machine or checkout. This is what goldens hold and diffs compare."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from repro.plan.environment import EnvChange, resulting_values
from repro.plan.masking import masked_steps, rewrite_texts
from repro.plan.model import Plan, ScriptEnd
from repro.plan.steps import Launch

_UNTIDY_PATH = r"(?:^|(?<=[=:,]))/(?!/)[^\s:,=]*(?://|/\.\.?/)[^\s:,=]*"
_MKTEMP_NAME = r"\btmp\.[A-Za-z0-9]{10}\b"


def portable(plan: Plan, folders: Mapping[str, str] | None = None, commit: str = "") -> Plan:
    """`folders` maps a placeholder to its folder, beside <WORKDIR>. The hash of `commit` gets a placeholder too."""
    names = {
        folder: name for name, folder in {**(folders or {}), "<WORKDIR>": plan.workdir}.items() if folder.strip("/")
    }
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))

    @cache
    def rewrite(text: str) -> str:
        if commit and commit[:7] in text:
            text = re.sub(rf"{commit[:7]}[0-9a-f]*", "<COMMIT>", text)
        text = re.sub(
            _MKTEMP_NAME, "tmp.<RANDOM>", re.sub(_UNTIDY_PATH, lambda match: os.path.normpath(match[0]), text)
        )
        return (
            re.sub(rf"(?<![\w.>-])({longest_first})(?![\w.-])", lambda match: names[match[1]], text) if names else text
        )

    launches = (_essence(step) for step in masked_steps(plan) if isinstance(step, Launch))
    script = plan.script and ScriptEnd(
        plan.script.exit_status,
        effects=plan.script.effects and tuple(map(rewrite, plan.script.effects)),
        fails_with_its_trainer=plan.script.fails_with_its_trainer,
    )
    return Plan(rewrite(plan.target), tuple(rewrite_texts(launch, rewrite) for launch in launches), script=script)


def _essence(launch: Launch) -> Launch:
    """Each variable once. What it adds to stands as `$NAME`."""
    inherited = {change.name: f"${change.name}" for change in launch.env}
    values = resulting_values((replace(change, if_exists=None) for change in launch.env), inherited)
    env = (
        EnvChange("unset", n) if value is None else EnvChange("set", n, value) for n, value in sorted(values.items())
    )
    # Comments and layout count only in a config that has no values.
    configs = launch.configs and tuple(one if one.values is None else one._replace(text="") for one in launch.configs)
    return Launch(launch.argv, launch.cwd, tuple(env), launch.log, background=launch.background, configs=configs)
