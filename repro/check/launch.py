"""The rules for one launch that need only its command, its variables and its configs."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

from repro.check import topology, variables, words
from repro.check.batch_size import batch_size
from repro.check.configs import config_faults
from repro.check.findings import Finding
from repro.check.pasted import pasted_text
from repro.check.quoting import split_words
from repro.check.shell_body import body_faults
from repro.launch.job import Job
from repro.plan import Launch
from repro.plan.environment import resulting_values

_WITH_VARIABLES = (topology.too_many_processes, topology.devices_ignored, topology.rank_out_of_range)
_OF_THE_JOB = (
    words.carriage_returns,
    split_words,
    pasted_text,
    body_faults,
    config_faults,
    topology.launcher_repeated,
    topology.rank_repeated,
    topology.loopback_master,
    topology.impossible_port,
    batch_size,
)


def target_variables(launch: Launch, job: Job) -> dict[str, str]:
    """Those that the target sets, without what they inherit."""
    values = resulting_values(launch.env, {})
    return {**{name: value for name, value in values.items() if value is not None}, **job.command.handed_on}


def static_faults(
    job: Job,
    own: Mapping[str, str],
    effective: Mapping[str, str] | None = None,
    passed: Container[str] = (),
    read: Container[str] = (),
) -> Iterator[Finding]:
    """Where this machine counts, the `effective` variables are judged. `passed` and `read` are the script's."""
    yield from words.conflicting_flags(job, passed)
    yield from words.placeholders(job, own)
    yield from variables.typos(own, read)
    yield from variables.of_another_device(job, own)
    yield from variables.bad_values(effective or own)
    for with_variables in _WITH_VARIABLES:
        yield from with_variables(job, effective or own)
    for rule in _OF_THE_JOB:
        yield from rule(job)
