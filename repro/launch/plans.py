"""What a Plan's launches mean together: which is the trainer, and what does not depend on its results."""

from __future__ import annotations

from dataclasses import replace

from repro.launch.job import job_of
from repro.plan import CatchUp, Launch, Plan


def main_launch(plan: Plan) -> Launch | None:
    """The first that spans nodes, else the last trainer, else the last."""
    jobs = [(job_of(launch, {}), launch) for launch in plan.launches]
    spanning = (launch for job, launch in jobs if (job.nodes or 1) > 1)
    trainers = [launch for job, launch in jobs if job.looks_like_training]
    return next(spanning, None) or next(reversed(trainers or plan.launches), None)


def settled(plan: Plan) -> Plan:
    """The part of a plan in stages that does not depend on what its trainer writes."""
    launches = [index for index, step in enumerate(plan.steps) if isinstance(step, Launch)]
    catch_ups = [index for index, step in enumerate(plan.steps) if isinstance(step, CatchUp)]
    if not (launches and catch_ups):
        return plan
    trainers = (
        index for index, one in zip(launches, plan.launches, strict=True) if job_of(one, {}).looks_like_training
    )
    trainer = next(trainers, launches[0])
    return replace(plan, steps=plan.steps[: next((index for index in catch_ups if index > trainer), None)])
