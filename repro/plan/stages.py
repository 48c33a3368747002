"""The part of a plan in stages that does not depend on what its trainer writes."""

from __future__ import annotations

from dataclasses import replace

from repro.plan.job import job_of
from repro.plan.model import Plan
from repro.plan.steps import CatchUp, Launch


def settled(plan: Plan) -> Plan:
    launches = [index for index, step in enumerate(plan.steps) if isinstance(step, Launch)]
    catch_ups = [index for index, step in enumerate(plan.steps) if isinstance(step, CatchUp)]
    if not (launches and catch_ups):
        return plan
    trainers = (
        index for index, one in zip(launches, plan.launches, strict=True) if job_of(one, {}).looks_like_training
    )
    trainer = next(trainers, launches[0])
    return replace(plan, steps=plan.steps[: next((index for index in catch_ups if index > trainer), None)])
