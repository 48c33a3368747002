"""Smoke runs: for each recipe, a module of the same name that changes its finished Plan. None imports a framework."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import TypeVar

from repro.api import Context, Plan

OptionsT = TypeVar("OptionsT")
Planner = Callable[[OptionsT, Context], Plan]


def with_smoke_run(real_plan: Planner[OptionsT]) -> Planner[OptionsT]:
    """Under --smoke, a recipe's `plan` is passed to that of its module here."""
    name = real_plan.__module__.rpartition(".")[2]

    @functools.wraps(real_plan)
    def plan(options: OptionsT, context: Context) -> Plan:
        if not context.smoke:
            return real_plan(options, context)
        changed: Plan = importlib.import_module(f"{__name__}.{name}").plan(real_plan, options, context)
        return changed

    return plan
