"""Sourcing Ascend's environment scripts."""

from __future__ import annotations

from repro.recipes.kit.builder import PlanBuilder

ASCEND_ENV_HELP = "Ascend's set_env.sh, several joined by colons, or 'none'"


def source_ascend(script: PlanBuilder, choice: str | None, toolkit: str, *add_ons: str) -> None:
    """Source what `--ascend-env` names, or else the toolkit's script and those of its add-ons that are installed."""
    if choice and choice.lower() == "none":
        return
    for name in filter(None, choice.split(":")) if choice else (toolkit, *add_ons):
        path = script.context.input_file(name)
        if script.context.exists(path):
            script.source_exports(path)
        elif not choice and name in add_ons:
            script.warn(f"{path} is missing, so the run goes on without that Ascend add-on")
        else:
            script.block(f"{path} is missing. Name Ascend's script with --ascend-env FILE, or pass --ascend-env none")
