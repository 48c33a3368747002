"""The rules for one launch that need only its command and variables."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

from repro.check import topology, variables, words
from repro.check.batch_size import batch_size
from repro.check.findings import Finding
from repro.plan.job import Job

_STATIC = (
    words.carriage_returns,
    words.placeholders,
    topology.too_many_processes,
    topology.rank_out_of_range,
    topology.loopback_master,
    topology.impossible_port,
    batch_size,
)


def static_faults(job: Job, own: Mapping[str, str], passed: Container[str] = ()) -> Iterator[Finding]:
    """`own` are the variables to judge, and `passed` the script's own arguments."""
    yield from words.conflicting_flags(job, passed)
    yield from variables.bad_values(own)
    for rule in _STATIC:
        yield from rule(job, own)
