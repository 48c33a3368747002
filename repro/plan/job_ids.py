"""A background job's process id is known only in the run, so a plan holds a mark in its place."""

from __future__ import annotations

import re

from repro.plan.steps import Command, Echo, Launch, Step

JOB_MARK = r"<job-([1-9][0-9]{0,5})>"


def job_mark(job: int) -> str:
    return f"<job-{job}>"


def jobs_named_in(step: Step) -> set[int]:
    texts = [step.line] if isinstance(step, Echo) else []
    if isinstance(step, Launch | Command):
        texts = [*step.argv, *(change.value for change in step.env)]
    return {int(job) for text in texts if "<job-" in text for job in re.findall(JOB_MARK, text)}
